/* Shared memory with no name, so that nothing outlives its processes. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "link/shm/state.h"

/* With the seal, no peer can shrink a segment and so crash us. */
void *gv_shm_segment_map(int fd, size_t size)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
	    (size_t)status.st_size != size) {
		errno = EPROTO;
		return NULL;
	}

	void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		return NULL;
	madvise(mapping, size, MADV_DONTFORK);
	return mapping;
}

int gv_shm_segment_make(size_t size, void **mapping)
{
	int fd = memfd_create("gpuverbs", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -errno;
	if (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) ||
	    !(*mapping = gv_shm_segment_map(fd, size))) {
		int err = errno;

		close(fd);
		return -err;
	}
	return fd;
}

void gv_shm_segment_unmap(void *mapping, size_t size)
{
	if (mapping)
		munmap(mapping, size);
}
