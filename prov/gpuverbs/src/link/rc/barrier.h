/* Ordering between the processor and a NIC that reads and writes our memory. */
#pragma once

#include "base/compiler.h"

#if defined(__x86_64__)
#define GV_TO_DEVICE "" /* stores to ordinary memory keep their order */
#define GV_FROM_DEVICE "lfence"
#define GV_FLUSH_STORES "sfence"
#define GV_HAND_BACK "" /* a store never passes a load */
#elif defined(__aarch64__)
#define GV_TO_DEVICE "dmb oshst" /* a device is in the outer shareable domain */
#define GV_FROM_DEVICE "dmb oshld"
#define GV_FLUSH_STORES "dsb st"
#define GV_HAND_BACK "dmb osh"
#else
#error "the mlx5 link knows the barriers of x86-64 and arm64 only"
#endif

/* A device that sees a later store sees the earlier ones. */
static GV_INLINE void gv_barrier_to_device(void)
{
	__asm__ volatile(GV_TO_DEVICE ::: "memory");
}

/* Later accesses come after earlier loads, so they see all that the device wrote before those. */
static GV_INLINE void gv_barrier_from_device(void)
{
	__asm__ volatile(GV_FROM_DEVICE ::: "memory");
}

/* Write-combining stores obey no order, and may linger. This sends all stores before any later. */
static GV_INLINE void gv_barrier_flush_stores(void)
{
	__asm__ volatile(GV_FLUSH_STORES ::: "memory");
}

/* Earlier loads and stores finish before a later store hands their memory to the device. */
static GV_INLINE void gv_barrier_hand_back(void)
{
	__asm__ volatile(GV_HAND_BACK ::: "memory");
}
