#include "api/eq.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "api/wait.h"
#include "base/clock.h"

struct event {
	STAILQ_ENTRY(event) next;
	uint32_t type;
	size_t len;
	char bytes[];
};

struct gv_eq {
	struct fid_eq fid;
	struct gv_fabric *fabric;
	_Atomic unsigned users;
	pthread_mutex_t lock;
	STAILQ_HEAD(, event) events;
	int fd; /* readable while there are any */
};

static struct gv_eq *eq_of(struct fid *fid)
{
	return gv_container_of(fid, struct gv_eq, fid.fid);
}

void gv_eq_bind(struct fid **bound, struct fid *eq)
{
	if (eq)
		eq_of(eq)->users++;
	if (*bound)
		eq_of(*bound)->users--;
	*bound = eq;
}

static void discard_first(struct gv_eq *eq)
{
	struct event *event = STAILQ_FIRST(&eq->events);
	eventfd_t one;

	STAILQ_REMOVE_HEAD(&eq->events, next);
	eventfd_read(eq->fd, &one);
	free(event);
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct gv_eq *eq = eq_of(&fid->fid);

	pthread_mutex_lock(&eq->lock);

	const struct event *event = STAILQ_FIRST(&eq->events);
	ssize_t ret = !event ? -FI_EAGAIN : len < event->len ? -FI_ETOOSMALL : (ssize_t)event->len;

	if (event && ret >= 0) {
		if (type)
			*type = event->type;
		memcpy(buf, event->bytes, event->len);
		if (!(flags & FI_PEEK))
			discard_first(eq);
	}
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static ssize_t write_event(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			   uint64_t flags)
{
	struct gv_eq *eq = eq_of(&fid->fid);

	if (!buf || len > INT32_MAX)
		return -FI_EINVAL;

	struct event *event = malloc(sizeof(*event) + len);

	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->len = len;
	memcpy(event->bytes, buf, len);
	pthread_mutex_lock(&eq->lock);
	STAILQ_INSERT_TAIL(&eq->events, event, next);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->lock);
	return (ssize_t)len;
}

static ssize_t await_event(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			   uint64_t flags)
{
	uint64_t deadline = gv_now() + (uint64_t)timeout * GV_MS;

	for (;;) {
		ssize_t ret = read_event(fid, type, buf, len, flags);
		uint64_t now = gv_now();

		if (ret != -FI_EAGAIN || (timeout >= 0 && now >= deadline))
			return ret;
		poll(&(struct pollfd){ eq_of(&fid->fid)->fd, POLLIN, 0 }, 1,
		     timeout < 0 ? -1 : (int)((deadline - now + GV_MS - 1) / GV_MS));
	}
}

int gv_eq_try_wait(struct fid *eq)
{
	return poll(&(struct pollfd){ eq_of(eq)->fd, POLLIN, 0 }, 1, 0) ? -FI_EAGAIN : 0;
}

static const char *meaning_of(int err)
{
	switch (err) {
	case FI_EACCES:
		return "the target has no open region with that key, range and right";
	case FI_ECONNREFUSED:
		return "no endpoint of this gpuverbs version is open at that address";
	case FI_ECONNRESET:
		return "the peer is gone";
	case FI_ESHUTDOWN:
		return "the peer has closed its endpoint";
	case FI_EHOSTUNREACH:
		return "no link reaches the peer, or it does not answer";
	default:
		return fi_strerror(err);
	}
}

const char *gv_describe_error(int prov_errno, char *text, size_t size)
{
	if (!text || !size)
		return meaning_of(prov_errno);
	snprintf(text, size, "%s", meaning_of(prov_errno));
	return text;
}

static const char *describe_error(struct fid_eq *eq, int prov_errno, const void *err_data,
				  char *text, size_t size)
{
	return gv_describe_error(prov_errno, text, size);
}

static int close_eq(struct fid *fid)
{
	struct gv_eq *eq = eq_of(fid);

	if (eq->users)
		return gv_refuse_to_close("an event queue", eq->users);
	while (!STAILQ_EMPTY(&eq->events))
		discard_first(eq);
	close(eq->fd);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static int control_eq(struct fid *fid, int command, void *arg)
{
	if (command == FI_GETWAIT)
		*(int *)arg = eq_of(fid)->fd;
	else if (command == FI_GETWAITOBJ)
		*(enum fi_wait_obj *)arg = FI_WAIT_FD;
	else
		return -FI_ENOSYS;
	return 0;
}

static struct fi_ops fid_ops = GV_FID_OPS(close_eq, GV_UNSUPPORTED, control_eq);

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = read_event,
	.readerr = read_error,
	.write = write_event,
	.sread = await_event,
	.strerror = describe_error,
};

int gv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **out,
	       void *context)
{
	if (!attr || !out)
		return -FI_EINVAL;
	if (!gv_wait_kind_is_served(attr->wait_obj))
		return -FI_ENOSYS;

	struct gv_eq *eq = calloc(1, sizeof(*eq));

	if (!eq)
		return -FI_ENOMEM;
	eq->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE);
	if (eq->fd < 0) {
		int err = errno;

		free(eq);
		return -err;
	}
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &fid_ops }, &eq_ops };
	eq->fabric = gv_fabric_of(fabric);
	eq->fabric->users++;
	pthread_mutex_init(&eq->lock, NULL);
	STAILQ_INIT(&eq->events);
	*out = &eq->fid;
	return 0;
}
