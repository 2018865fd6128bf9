/* A registrar that only keeps accounts, and a cache over it for each test. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/settings.h"
#include "mem/region.h"

struct fake_nic {
	struct gv_registrar registrar;
	struct gv_regcache *cache;
	struct gv_reg_request last;
	unsigned attempts, made, live;
	unsigned max_live; /* past these, -ENOMEM */
	size_t max_len;
	int dmabuf_error, address_error;
};

extern struct fake_nic nic;

void fake_open(struct fake_nic *fake);
void fake_close(struct fake_nic *fake);

/* For cmocka: `nic` and default settings. */
int fake_set_up(void **state);
int fake_tear_down(void **state);

/* Gets and puts a registration, checks that it covers the span, and returns its unique key. */
uint32_t key_of(struct fake_nic *fake, struct gv_span span, unsigned access);

int try_to_register(struct gv_span span);
