/* Unix sockets between the processes of one user. Errors are -errno. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { GV_LOCAL_MAX_FDS = 3 };

/* The descriptors that travel with a message. */
struct gv_local_fds {
	int *fds;
	size_t count;
	bool lost; /* after a receive: some were sent that did not come */
};

/* An abstract address, which vanishes with its socket. Anyone can list `name`. */
socklen_t gv_local_address(struct sockaddr_un *address, uint64_t name, const char *purpose);

/* -EACCES if the other end is another user's. `pid` may be NULL. */
int gv_local_check_user(int socket, pid_t *pid);

int gv_local_send(int socket, struct iovec bytes, struct gv_local_fds with, int flags);

/* Returns the length. The place of a descriptor that did not come is left as it was. */
ssize_t gv_local_receive(int socket, struct iovec bytes, struct gv_local_fds *with, int flags);
