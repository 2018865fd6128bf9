/* Reads a peer's GPU memory, which the copier maps and copies once. */
#include <errno.h>

#include "link/shm/state.h"

struct shm_gpu_read {
	struct gv_done copied;
	struct gv_done *done;
	struct shm_conn *conn;
	LIST_ENTRY(shm_gpu_read) next;
};

int gv_shm_expose(struct gv_conn *conn, const struct gv_span *span, void *key, size_t *key_len,
		  void **exposure)
{
	*exposure = NULL;
	*key_len = 0;
	return span->gpu ? gv_gpu_export(span, key, key_len) : 0;
}

static void on_gpu_copied(struct gv_done *copied, int err)
{
	struct shm_gpu_read *read = gv_container_of(copied, struct shm_gpu_read, copied);

	LIST_REMOVE(read, next);
	read->conn->gpu_reads--;
	gv_shm_finish_read(read->conn, read->done, err);
	free(read);
}

int gv_shm_read_gpu(struct shm_conn *conn, const struct gv_span *to, const struct gv_remote *from,
		    struct gv_done *done)
{
	struct shm_link *link = shm_link_of(conn->base.link);

	if (!link->copier)
		link->copier = gv_copier_open();

	struct shm_gpu_read *read = link->copier ? malloc(sizeof(*read)) : NULL;

	if (!read)
		return -EOPNOTSUPP;
	*read = (struct shm_gpu_read){ { on_gpu_copied }, done, conn };
	if (gv_copier_pull(link->copier, to, from, &read->copied)) {
		free(read);
		return -EOPNOTSUPP;
	}
	LIST_INSERT_HEAD(&link->gpu_reads, read, next);
	conn->gpu_reads++;
	return 0;
}

void gv_shm_close_copier(struct shm_link *link)
{
	if (link->copier)
		gv_copier_close(link->copier);
	for (struct shm_gpu_read *read = LIST_FIRST(&link->gpu_reads), *next; read; read = next) {
		next = LIST_NEXT(read, next);
		free(read);
	}
}
