/* The CRC-32 that zlib computes. */
#ifndef CLDNN_CRC_H
#define CLDNN_CRC_H

#include <stddef.h>
#include <stdint.h>

/* Continues `sum`, which starts as 0. */
uint32_t crc_update(uint32_t sum, const unsigned char *data, size_t size);

#endif
