/*
 * Addresses as the application sees them. In the provider's own format they are names; in a
 * sockaddr format they are contacts, which stand for names.
 */
#pragma once

#include "api/abi.h"
#include "link/contact.h"

/* The size of an address, or 0 for a format that is not served. */
size_t gv_address_size(uint32_t format);

/* AF_INET, AF_INET6 or AF_UNSPEC. */
int gv_address_family(uint32_t format);

/* Returns NULL, or what is wrong with the address. */
const char *gv_address_read(uint32_t format, const void *addr, struct gv_name *name);

/* Writes as much as fits, sets `*len` to the whole size, and says whether all fitted. */
bool gv_address_write(uint32_t format, const struct gv_name *name, void *addr, size_t *len);
