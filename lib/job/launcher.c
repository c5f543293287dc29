// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Finding out what started this process. */
#include <string.h>
#include <sys/auxv.h>

#include "job/job.h"
#include "util/settings.h"

/* A launcher that is known by its variables, for when it has offered no PMIx. */
struct foreign_launcher {
	/* Gives the number of ranks, if it has such a variable. */
	const char *size;
	const char *marks[3];
	const char *advice;
};

#define USE_ANOTHER "use Open MPI's mpiexec, srun --mpi=pmix or torchrun"

static const struct foreign_launcher foreign_launchers[] = {
	{ "PMI_SIZE",
	  { "PMI_RANK", "PMI_FD", "PMI_PORT" },
	  "Shunt does not speak PMI: " USE_ANOTHER },
	{ "OMPI_COMM_WORLD_SIZE", {}, "let mpiexec's PMIX_* variables reach the program" },
	{ "MV2_COMM_WORLD_SIZE", {}, USE_ANOTHER },
	{ "FLUX_JOB_SIZE", {}, USE_ANOTHER },
	{ NULL, { "PALS_RANKID", "ALPS_APP_PE" }, USE_ANOTHER },
	/* Not SLURM_NTASKS, which a batch script has too, though it is one process. */
	{ "SLURM_STEP_NUM_TASKS", {}, "use srun --mpi=pmix" },
};

/* The variable that shows this process to be one of several, or NULL. */
static const char *telltale(const struct foreign_launcher *launcher)
{
	const char *size = launcher->size ? setting_text(launcher->size) : NULL;

	if (size)
		return strcmp(size, "1") != 0 ? launcher->size : NULL;
	for (size_t i = 0; i < ARRAY_SIZE(launcher->marks) && launcher->marks[i]; i++)
		if (setting_text(launcher->marks[i]))
			return launcher->marks[i];
	return NULL;
}

static int check_alone(void)
{
	if (getauxval(AT_SECURE))
		return fail(-EOPNOTSUPP,
			    "a set-user-ID program cannot trust a launcher; pass an allgather");
	for (size_t i = 0; i < ARRAY_SIZE(foreign_launchers); i++) {
		const char *name = telltale(&foreign_launchers[i]);

		if (name)
			return fail(
				-EOPNOTSUPP,
				"%s is '%.32s', so a launcher started this process, but without PMIx; %s, or pass an allgather",
				name, setting_text(name), foreign_launchers[i].advice);
	}
	return 0;
}

static int allgather_join(struct shunt_job *job, const struct shunt_job_attr *attr)
{
	int error = job_place(job, attr->rank, attr->ranks);
	struct card own;

	if (error)
		return error;
	own = job->cards[job->rank];
	error = attr->allgather(attr->allgather_arg, &own, job->cards, sizeof(own),
				deadline_timeout_ms(clock_ns(), job->deadline));
	if (error < 0)
		return fail(error, "the job's allgather failed: %s", error_describe(error));
	if (error)
		return fail(-EIO, "the job's allgather failed, returning %d", error);
	if (memcmp(&own, &job->cards[job->rank], sizeof(own)) != 0)
		return fail(-EINVAL, "the job's allgather did not put rank %d's bytes in place %d",
			    job->rank, job->rank);
	return job_assemble(job);
}

int launcher_join(struct shunt_job *job, const struct shunt_job_attr *attr)
{
	const char *world_size = setting_text("WORLD_SIZE");
	int error;

	if (attr->allgather)
		return allgather_join(job, attr);
	/* mpiexec and srun often start torchrun, and a pod with a RANK often starts mpiexec. */
	if (setting_text("TORCHELASTIC_RUN_ID"))
		return torch_join(job, attr);
	if (setting_text("PMIX_NAMESPACE") || setting_text("PMIX_RANK"))
		return pmix_join(job, attr->name);
	error = world_size && strcmp(world_size, "1") != 0 ? 0 : check_alone();
	if (error)
		return error;
	if (world_size || setting_text("RANK"))
		return torch_join(job, attr);
	log_info("no launcher's variables are set, so this is a job of one");
	return job_place(job, 0, 1) ?: job_assemble(job);
}
