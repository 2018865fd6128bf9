#include "mem_fake.h"

#include <fcntl.h>
#include <stdlib.h>

struct fake_nic nic;

static int fake_add(struct gv_registrar *registrar, const struct gv_reg_request *request,
		    struct gv_reg *reg)
{
	struct fake_nic *fake = gv_container_of(registrar, struct fake_nic, registrar);
	int refusal = request->dmabuf_fd >= 0 ? fake->dmabuf_error : fake->address_error;

	fake->attempts++;
	fake->last = *request;
	assert_true(request->dmabuf_fd == -1 || fcntl(request->dmabuf_fd, F_GETFD) >= 0);
	if (refusal)
		return refusal;
	if (fake->live == fake->max_live || request->len > fake->max_len)
		return -ENOMEM;

	struct gv_reg_request *kept = malloc(sizeof(*kept));

	*kept = *request;
	fake->live++;
	fake->made++;
	*reg = (struct gv_reg){ fake->made, fake->made, kept };
	return 0;
}

static void fake_remove(struct gv_registrar *registrar, struct gv_reg *reg)
{
	gv_container_of(registrar, struct fake_nic, registrar)->live--;
	free(reg->handle);
}

void fake_open(struct fake_nic *fake)
{
	*fake = (struct fake_nic){ .registrar = { fake_add, fake_remove },
				   .max_live = UINT32_MAX,
				   .max_len = SIZE_MAX };
	fake->cache = gv_regcache_open(&fake->registrar);
	assert_non_null(fake->cache);
}

void fake_close(struct fake_nic *fake)
{
	gv_regcache_close(fake->cache);
	assert_int_equal(fake->live, 0);
}

int fake_set_up(void **state)
{
	gv_settings.cache_bytes = GV_GIB;
	gv_settings.gpudirect = GV_GPUDIRECT_DMABUF | GV_GPUDIRECT_PEERMEM;
	fake_open(&nic);
	return 0;
}

int fake_tear_down(void **state)
{
	fake_close(&nic);
	return 0;
}

uint32_t key_of(struct fake_nic *fake, struct gv_span span, unsigned access)
{
	struct gv_reg *reg;

	assert_int_equal(gv_reg_get(fake->cache, &span, access, &reg), 0);

	const struct gv_reg_request *made = reg->handle;
	uint32_t key = reg->lkey;

	assert_true(gv_range_within((uintptr_t)span.addr, span.len, made->iova, made->len));
	assert_int_equal(made->iova, (uintptr_t)made->addr);
	assert_int_equal(made->access & access, access);
	gv_reg_put(reg);
	return key;
}

int try_to_register(struct gv_span span)
{
	struct gv_reg *reg;
	int ret = gv_reg_get(nic.cache, &span, 0, &reg);

	if (!ret)
		gv_reg_put(reg);
	return ret;
}
