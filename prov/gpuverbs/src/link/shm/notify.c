/* Gets a link's attention. A sleeper is woken by a datagram, which needs no descriptor per peer. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

#include "link/shm/state.h"

/* Anyone can list sockets, and an id admits its holder through the NIC. This has no easy inverse.
 */
static uint64_t disguise(uint64_t id)
{
	uint64_t mixed = id;

	for (int round = 0; round < 4; round++)
		mixed = (mixed ^ mixed >> 31) * UINT64_C(0x9e3779b97f4a7c15);
	return mixed + id;
}

/* Abstract addresses vanish with their sockets. */
socklen_t gv_shm_address(struct sockaddr_un *address, uint64_t id, const char *purpose)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };

	int len = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
			   "gpuverbs/%016" PRIx64 "/%s", disguise(id), purpose);

	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

void gv_shm_notify(const struct shm_link *link, struct shm_home *home, uint64_t id, uint64_t news)
{
	struct sockaddr_un address;

	atomic_fetch_or(&home->news, news);
	if (!atomic_load(&home->asleep) || !atomic_exchange(&home->asleep, 0))
		return;

	socklen_t len = gv_shm_address(&address, id, "wake");

	sendto(link->base.wait_fd, "", 1, MSG_NOSIGNAL, (struct sockaddr *)&address, len);
	atomic_fetch_or(&home->news, SHM_NEWS_WOKEN);
}
