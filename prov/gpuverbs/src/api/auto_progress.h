/* FI_PROGRESS_AUTO: a thread that makes a domain's progress while the application does not. */
#pragma once

struct gv_auto_progress;
struct gv_domain;

int gv_auto_progress_open(struct gv_domain *domain, struct gv_auto_progress **progress);
void gv_auto_progress_close(struct gv_auto_progress *progress);

/* For the domains that are still open when the library is unloaded. */
void gv_auto_progress_stop_all(void);
