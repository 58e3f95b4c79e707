#include "tensor.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* In the order of cldnn_type. */
static const struct {
    char name[5];
    unsigned char size;
} types[] = {{"bool", 1}, {"i8", 1},  {"u8", 1},  {"i16", 2}, {"u16", 2}, {"i32", 4},
             {"u32", 4},  {"i64", 8}, {"u64", 8}, {"f16", 2}, {"f32", 4}, {"f64", 8}};
#define TYPE_COUNT (sizeof types / sizeof *types)

typedef union element {
    int8_t i8;
    uint8_t u8;
    int16_t i16;
    uint16_t u16;
    int32_t i32;
    uint32_t u32;
    int64_t i64;
    uint64_t u64;
    float f32;
    double f64;
} any_element;

size_t type_size(cldnn_type type) { return (size_t)type < TYPE_COUNT ? types[type].size : 0; }

const char *cldnn_type_name(cldnn_type type) {
    return (size_t)type < TYPE_COUNT ? types[type].name : "unknown";
}

bool type_from_name(const char *name, cldnn_type *type) {
    for (size_t index = 0; index < TYPE_COUNT; index++) {
        *type = (cldnn_type)index;
        if (strcmp(name, types[index].name) == 0) return true;
    }
    return false;
}

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t to_half(double value) {
    unsigned sign = signbit(value) ? 0x8000 : 0;
    double magnitude = fabs(value);
    if (!(magnitude < 65520)) return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    /* The leading bit, and any carry from rounding, add to the exponent field. */
    return (uint16_t)(sign |
                      (((unsigned)(exponent + 14) << 10) + (unsigned)rint(ldexp(magnitude, 10 - exponent))));
}

double element_value(cldnn_type type, const void *element) {
    any_element value;
    memcpy(&value, element, type_size(type));
    switch (type) {
        case CLDNN_I8: return value.i8;
        case CLDNN_I16: return value.i16;
        case CLDNN_U16: return value.u16;
        case CLDNN_I32: return value.i32;
        case CLDNN_U32: return value.u32;
        case CLDNN_I64: return (double)value.i64;
        case CLDNN_U64: return (double)value.u64;
        case CLDNN_F16: return from_half(value.u16);
        case CLDNN_F32: return value.f32;
        case CLDNN_F64: return value.f64;
        default: return value.u8;
    }
}

void elements_fill(cldnn_type type, double value, void *elements, size_t bytes) {
    any_element filler = {0};
    switch (type) {
        case CLDNN_BOOL: filler.u8 = value != 0; break;
        case CLDNN_F16: filler.u16 = to_half(value); break;
        case CLDNN_F32: filler.f32 = (float)value; break;
        case CLDNN_F64: filler.f64 = value; break;
        default: /* bundles are little-endian, so a narrower integer is the start of a wide one */
            if (value >= 0 && value < 0x1p64) filler.u64 = (uint64_t)value;
            if (value < 0 && value >= -0x1p63) filler.i64 = (int64_t)value;
    }
    size_t size = type_size(type);
    for (size_t offset = 0; offset < bytes; offset += size) memcpy((char *)elements + offset, &filler, size);
}

uint16_t element_narrowed(narrowing to, const void *element) {
    any_element value;
    memcpy(&value, element, sizeof value.f32);
    if (to == NARROWED_TO_F16) return to_half(value.f32);
    /* To the nearest, or the even one. */
    return isnan(value.f32) ? 0x7fc0 : (uint16_t)((value.u32 + (value.u32 >> 16 & 1) + 0x7fff) >> 16);
}

static float widened(narrowing from, uint16_t bits) {
    return from == NARROWED_TO_F16 ? (float)from_half(bits) : (any_element){.u32 = (uint32_t)bits << 16}.f32;
}

bool elements_overflow(narrowing to, const void *elements, size_t count) {
    for (size_t index = 0; index < count; index++) {
        const void *element = (const char *)elements + index * sizeof(float);
        double size = fabs(element_value(CLDNN_F32, element));
        if (size > 65504 && isfinite(size) && isinf(widened(to, element_narrowed(to, element)))) return true;
    }
    return false;
}

void elements_widen(narrowing from, void *elements, size_t count) {
    while (count--) {
        uint16_t bits;
        memcpy(&bits, (const char *)elements + count * sizeof bits, sizeof bits);
        float value = widened(from, bits);
        memcpy((char *)elements + count * sizeof value, &value, sizeof value);
    }
}

void bytes_repeat(void *to, size_t size, const void *pattern, size_t pattern_size) {
    for (size_t at = 0; at < size; at += pattern_size)
        memcpy((char *)to + at, pattern, size - at < pattern_size ? size - at : pattern_size);
}

size_t shape_elements(size_t rank, const size_t *shape) {
    size_t count = 1;
    for (size_t axis = 0; axis < rank; axis++) count *= shape[axis];
    return count;
}

bool shapes_equal(size_t rank, const size_t *shape, size_t other_rank, const size_t *other) {
    return rank == other_rank && memcmp(shape, other, rank * sizeof *shape) == 0;
}

size_t cldnn_tensor_bytes(const cldnn_tensor *tensor) {
    return shape_elements(tensor->rank, tensor->shape) * type_size(tensor->type);
}

void copy_corner(cldnn_type type, size_t rank, void *to, const size_t *to_shape, const void *from,
                 const size_t *from_shape) {
    size_t to_bytes = shape_elements(rank, to_shape) * type_size(type);
    size_t from_bytes = shape_elements(rank, from_shape) * type_size(type);
    if (to_bytes == 0 || from_bytes == 0) return;
    if (shapes_equal(rank, to_shape, rank, from_shape)) {
        memcpy(to, from, to_bytes);
        return;
    }
    for (size_t row = 0; row < to_shape[0] && row < from_shape[0]; row++) {
        copy_corner(type, rank - 1, (char *)to + row * (to_bytes / to_shape[0]), to_shape + 1,
                    (const char *)from + row * (from_bytes / from_shape[0]), from_shape + 1);
    }
}
