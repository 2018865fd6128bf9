/* The order of ports, on a PCI tree that the test lays over /sys in a mount namespace of its own.
 */
#include "harness/endpoint.h"
#include "harness/gpu.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEVICES "/sys/bus/pci/devices"

/* Where the model puts its two adapters, and the stand-in its first GPU. */
#define MLX5_0 "0000:e0:00.0"
#define MLX5_1 "0000:e1:00.0"
#define GPU "0000:c0:00.0"

static void make_folders(char *path)
{
	for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
	}
}

static void hide_real_devices(void)
{
	need_bed("mlx5");
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL))
		skip("needs the right to make a mount namespace");
	must(mount("tmpfs", "/sys/bus", "tmpfs", 0, NULL));
	make_folders((char[]){ DEVICES "/" });
}

static void add_device(const char *bridges, const char *name, unsigned int numa_node)
{
	char path[PATH_MAX], link[PATH_MAX];
	FILE *file;

	snprintf(path, sizeof(path), "/sys/bus/tree/%s/%s/numa_node", bridges, name);
	make_folders(path);
	file = fopen(path, "w");
	check(file && fprintf(file, "%u\n", numa_node) > 0 && !fclose(file));
	*strrchr(path, '/') = '\0';
	snprintf(link, sizeof(link), DEVICES "/%s", name);
	must(symlink(path, link));
}

static void check_first_port(const char *device)
{
	struct fi_info *info = discover(NULL);

	check(info->next);
	must(strcmp(info->nic->device_attr->name, device));
	fi_freeinfo(info);
}

/* Each rank has the other adapter near. */
TEST(port_on_the_callers_numa_node_comes_first, 2, .applies = HOST_ONLY, .gpuverbs_only = true)
{
	unsigned int cpu, here;
	cpu_set_t only;

	hide_real_devices();
	must(getcpu(&cpu, &here));
	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	must(sched_setaffinity(0, sizeof(only), &only));
	add_device("root0", MLX5_0, here + (rank != 0));
	add_device("root1", MLX5_1, here + (rank != 1));
	check_first_port(rank ? "mlx5_1" : "mlx5_0");
}

TEST(port_on_the_gpus_switch_comes_first, 2, .applies = CUDA_ONLY, .gpuverbs_only = true)
{
	if (!getenv("GV_CUDA_STANDIN"))
		skip("needs the stand-in for the CUDA driver");
	hide_real_devices();
	gpu_start();
	add_device("root/switch0", MLX5_0, 0);
	add_device("root/switch1", MLX5_1, 0);
	add_device(rank ? "root/switch1" : "root/switch0", GPU, 0);
	check_first_port(rank ? "mlx5_1" : "mlx5_0");
}
