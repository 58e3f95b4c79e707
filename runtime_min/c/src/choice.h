/* The devices that a request stands for, and the order in which a bundle's targets are tried on them.
 * The rules are the Python runtime's. */
#ifndef CLDNN_CHOICE_H
#define CLDNN_CHOICE_H

#include "device.h"
#include "format.h"

/* `has_successor` says whether another target may be tried if this one fails. */
typedef cldnn_status target_attempt(void *context, const device *on, const char *target, bool has_successor);

/* Tries targets, best first, until one succeeds. Without `request` it takes CLDNN_DEVICE. */
cldnn_status choose_target(const bundle *contents, const char *request, target_attempt *attempt,
                           void *context);

#endif
