/* Every load sums the whole bundle, so this has to keep up with memory. */
#include "crc.h"

#include <string.h>

#include "processor.h"

#define POLYNOMIAL 0xedb88320u /* with its bits reversed, as all values here are */
#define FEW_BYTES 256          /* for which no setup pays */

static uint32_t by_bits(uint32_t state, const unsigned char *data, size_t size) {
    for (size_t index = 0; index < size; index++) {
        state ^= data[index];
        for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (POLYNOMIAL & -(state & 1));
    }
    return state;
}

static uint32_t by_tables(uint32_t state, const unsigned char *data, size_t size) {
    uint32_t tables[8][256]; /* the sum of a byte that is followed by 0 to 7 zeros */
    for (uint32_t byte = 0; byte < 256; byte++) tables[0][byte] = by_bits(byte, (const unsigned char *)"", 1);
    for (int zeros = 1; zeros < 8; zeros++) {
        for (int byte = 0; byte < 256; byte++)
            tables[zeros][byte] = tables[zeros - 1][byte] >> 8 ^ tables[0][tables[zeros - 1][byte] & 255];
    }
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word; /* bundles and their hosts are little-endian */
        memcpy(&word, data, sizeof word);
        word ^= state;
        state = 0;
        for (int byte = 0; byte < 8; byte++) state ^= tables[7 - byte][word >> 8 * byte & 255];
    }
    return by_bits(state, data, size);
}

#if defined(__x86_64__)
#include <immintrin.h>

/* A value with the same remainder as `lane` when it is moved on by the distance that `powers` stand for. */
__attribute__((target("pclmul"))) static inline __m128i fold(__m128i lane, __m128i powers, __m128i onto) {
    __m128i low = _mm_clmulepi64_si128(lane, powers, 0x00), high = _mm_clmulepi64_si128(lane, powers, 0x11);
    return _mm_xor_si128(_mm_xor_si128(low, onto), high);
}

static inline __m128i lane_at(const unsigned char *data, int lane) {
    return _mm_loadu_si128((const __m128i *)(const void *)data + lane);
}

/* Folds the data into 64 bytes that have the same sum. */
__attribute__((target("pclmul"))) static uint32_t by_instructions(uint32_t state, const unsigned char *data,
                                                                  size_t size) {
    /* x to the powers 512 - 32 and 512 + 32, modulo the polynomial. */
    const __m128i powers = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
    __m128i first = _mm_xor_si128(lane_at(data, 0), _mm_cvtsi32_si128((int)state));
    __m128i second = lane_at(data, 1), third = lane_at(data, 2), fourth = lane_at(data, 3);
    for (data += 64, size -= 64; size >= 64; data += 64, size -= 64) {
        __builtin_prefetch((const void *)((uintptr_t)data + 2048)); /* the hardware stops at each page */
        first = fold(first, powers, lane_at(data, 0));
        second = fold(second, powers, lane_at(data, 1));
        third = fold(third, powers, lane_at(data, 2));
        fourth = fold(fourth, powers, lane_at(data, 3));
    }
    const __m128i folded[] = {first, second, third, fourth};
    return by_bits(by_bits(0, (const unsigned char *)folded, sizeof folded), data, size);
}

#elif defined(__aarch64__)

static uint32_t by_instructions(uint32_t state, const unsigned char *data, size_t size) {
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word;
        memcpy(&word, data, sizeof word);
        __asm__ volatile(".arch_extension crc\n\tcrc32x %w0, %w0, %x1" : "+r"(state) : "r"(word));
    }
    return by_bits(state, data, size);
}

#else
#define by_instructions by_tables
#endif

uint32_t crc_update(uint32_t sum, const unsigned char *data, size_t size) {
    if (size < FEW_BYTES) return ~by_bits(~sum, data, size);
    if (processor_speeds_crc()) return ~by_instructions(~sum, data, size);
    return ~by_tables(~sum, data, size);
}
