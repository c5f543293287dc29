/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The two ranks as a job. */
#ifndef TESTS_SHORTAGE_JOB_H
#define TESTS_SHORTAGE_JOB_H

#include <shunt/job.h>

struct shunt_job_attr job_by_allgather(void);
/* Sets torchrun's variables. */
void job_by_variables(void);

/* Joins, trades a message, and leaves. */
void be_in_job(const struct shunt_job_attr *attr);
/* That, as a scenario. */
void job_from_allgather(void);

#endif
