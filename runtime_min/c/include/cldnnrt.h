/* Runs bundles made by cldnnc on the CPU or an OpenCL device.
 * A bundle holds code: trust it as you would a program. Paths and all other text are UTF-8. */
#ifndef CLDNNRT_H
#define CLDNNRT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(_WIN32) && defined(CLDNN_EXPORTS)
#define CLDNN_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define CLDNN_API __attribute__((visibility("default")))
#else
#define CLDNN_API
#endif

#define CLDNN_MAX_RANK 32
#define CLDNN_MAX_THREADS 1024

typedef enum cldnn_status {
    CLDNN_OK = 0,
    CLDNN_BUNDLE_ERROR, /* missing, damaged, too new or inconsistent */
    CLDNN_INPUT_ERROR,  /* a wrong argument, name, shape or type, or an index outside its tensor */
    CLDNN_DEVICE_ERROR, /* no fitting device, a failed build or launch, no memory, a lost device, a timeout */
    CLDNN_SELF_TEST_ERROR, /* a wrong answer, or no goldens */
    CLDNN_RANGE_ERROR      /* a value overflowed storage that the compiler narrowed */
} cldnn_status;

typedef enum cldnn_type {
    CLDNN_BOOL, /* one byte, 0 or 1 */
    CLDNN_I8,
    CLDNN_U8,
    CLDNN_I16,
    CLDNN_U16,
    CLDNN_I32,
    CLDNN_U32,
    CLDNN_I64,
    CLDNN_U64,
    CLDNN_F16,
    CLDNN_F32,
    CLDNN_F64
} cldnn_type;

/* Start from CLDNN_OPTIONS_INIT. Later versions add fields at the end, and zero is always the default. */
typedef struct cldnn_options {
    size_t struct_size;
    const char *device;    /* part of a name, an index, "cpu" or "gpu"; default $CLDNN_DEVICE, or the best */
    const char *cache_dir; /* default $CLDNN_CACHE_DIR, or cldnn in the user's cache; "" for no cache */
    double timeout;        /* the seconds that a run may take on the device; default no limit */
    /* By default, a plan with goldens tests itself when it is built, once for each device and driver, and a
     * target that gives a wrong answer gives way to the next. At most one of these may be other than zero. */
    size_t verify;    /* test every plan at every load, and refuse one without goldens */
    size_t no_verify; /* test nothing */
    /* The most that work on a native plan; default the cores that affinity and CPU quotas allow. */
    size_t threads;
    uint64_t seed; /* for the model's random operators */
} cldnn_options;

#define CLDNN_OPTIONS_INIT {sizeof(cldnn_options), NULL, NULL, 0.0, 0, 0, 0, 0}

/* Elements in logical row-major order, in `capacity` bytes of the caller's memory at `data`. */
typedef struct cldnn_tensor {
    const char *name;
    cldnn_type type;
    size_t rank;
    size_t shape[CLDNN_MAX_RANK];
    void *data;
    size_t capacity;
} cldnn_tensor;

/* The sizes that an axis may have. Axes whose ranges have one name have one size in a run. */
typedef struct cldnn_range {
    const char *name; /* NULL for a fixed size, and "" for an output's that only the run tells */
    size_t low, high; /* both included */
    size_t typical;   /* that the kernels are tuned for */
} cldnn_range;

/* Safe to use from many threads, which take turns. It survives a fork if it is native. */
typedef struct cldnn_model cldnn_model;

/* Why this thread's last call failed. After a load that succeeded: why any targets were passed over. */
CLDNN_API const char *cldnn_error(void);

/* `options` may be NULL. The file may be deleted or replaced, and the memory freed, after the call.
 * On a CPU the weights of a read-only file may be used in place. Runs then fail once it is overwritten. */
CLDNN_API cldnn_status cldnn_load(const char *path, const cldnn_options *options, cldnn_model **model);
CLDNN_API cldnn_status cldnn_load_memory(const void *data, size_t size, const cldnn_options *options,
                                         cldnn_model **model);
CLDNN_API void cldnn_free(cldnn_model *model);

/* A model that shares these weights and runs beside this one, in the initial state. Free them in any order.
 */
CLDNN_API cldnn_status cldnn_clone(cldnn_model *model, cldnn_model **clone);

/* Text from these lives as long as the model. */
CLDNN_API const char *cldnn_device_name(const cldnn_model *model);
CLDNN_API const char *cldnn_target(const cldnn_model *model);
CLDNN_API const char *cldnn_metadata(const cldnn_model *model, const char *key); /* NULL if absent */

/* A plan is one compiled set of shapes, whose sizes may be ranges. All plans have the same inputs and
 * outputs, in the same order. */
CLDNN_API size_t cldnn_plan_count(const cldnn_model *model);
CLDNN_API size_t cldnn_input_count(const cldnn_model *model);
CLDNN_API size_t cldnn_output_count(const cldnn_model *model);

/* Fills `tensor` for its largest shape, with `data` NULL and `capacity` the bytes that this needs. */
CLDNN_API cldnn_status cldnn_describe_input(const cldnn_model *model, size_t plan, size_t index,
                                            cldnn_tensor *tensor);
CLDNN_API cldnn_status cldnn_describe_output(const cldnn_model *model, size_t plan, size_t index,
                                             cldnn_tensor *tensor);
CLDNN_API cldnn_status cldnn_input_range(const cldnn_model *model, size_t plan, size_t index, size_t axis,
                                         cldnn_range *range);
CLDNN_API cldnn_status cldnn_output_range(const cldnn_model *model, size_t plan, size_t index, size_t axis,
                                          cldnn_range *range);
CLDNN_API size_t cldnn_tensor_bytes(const cldnn_tensor *tensor);
CLDNN_API const char *cldnn_type_name(cldnn_type type);

/* Runs the plan that fits the inputs' shapes. Tensors are matched by name, and types are not converted.
 * `outputs` may be any of the model's; the call reads their name, data and capacity and sets the rest.
 * An output needs room only for its actual shape. Too little is an input error, which sets that shape.
 * A full state is an input error too.
 * After an input or range error, or a timeout that stops a native plan, the model stays usable, with its
 * state as it was. */
CLDNN_API cldnn_status cldnn_run(cldnn_model *model, const cldnn_tensor *inputs, size_t input_count,
                                 cldnn_tensor *outputs, size_t output_count);

/* Runs the goldens of every plan from the initial state, and leaves the present state as it was. */
CLDNN_API cldnn_status cldnn_self_test(cldnn_model *model);

/* Builds every plan, runs it once and fills the program cache. Leaves the state as it was. */
CLDNN_API cldnn_status cldnn_prepare(cldnn_model *model);

/* Puts the state and mutable data back to their initial values, and starts the random numbers again. */
CLDNN_API cldnn_status cldnn_reset(cldnn_model *model);

/* The inputs that stay on the device, which `--state` names. They are described as inputs are. */
CLDNN_API size_t cldnn_state_count(const cldnn_model *model);
CLDNN_API cldnn_status cldnn_describe_state(const cldnn_model *model, size_t index, cldnn_tensor *tensor);
CLDNN_API cldnn_status cldnn_state_range(const cldnn_model *model, size_t index, size_t axis,
                                         cldnn_range *range);

/* Copies any of them out, as `cldnn_run` does outputs. Too little room is an input error that sets all
 * shapes. */
CLDNN_API cldnn_status cldnn_get_state(cldnn_model *model, cldnn_tensor *tensors, size_t count);

/* Replaces any of them, or after an input or range error none. Those that change a size which they share must
 * come in one call. */
CLDNN_API cldnn_status cldnn_set_state(cldnn_model *model, const cldnn_tensor *tensors, size_t count);

/* Starts the random numbers that a load with this seed would give. Leaves other state as it was. */
CLDNN_API cldnn_status cldnn_reseed(cldnn_model *model, uint64_t seed);

#ifdef __cplusplus
}
#endif

#endif
