/* What the host's processor is, and which instructions it and the system support. */
#ifndef CLDNN_PROCESSOR_H
#define CLDNN_PROCESSOR_H

#include <stdbool.h>

#if defined(__x86_64__)
#define PROCESSOR_ARCHITECTURE "x86-64"
#elif defined(__aarch64__)
#define PROCESSOR_ARCHITECTURE "aarch64"
#else
#define PROCESSOR_ARCHITECTURE "another architecture"
#endif

const char *processor_name(void);
/* For the features that an image may name. False for any other. */
bool processor_has(const char *feature);
/* A bit for each of those that it has. */
unsigned processor_features(void);
/* Carry-less multiplication on x86, and the CRC instructions on Arm. */
bool processor_speeds_crc(void);
/* In f32 lanes. */
unsigned processor_vector_width(void);

#endif
