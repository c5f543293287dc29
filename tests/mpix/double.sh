#!/bin/bash
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# libmpi-acx under both MPIs, on the test double of libcuda. rank.c explains the steps.
# shellcheck disable=SC2317 # `check` calls the cases.
# shellcheck source=tests/job/common.sh
. "$(dirname "$0")/../job/common.sh"
confine_to_loopback

mpich() {
	SHUNT_NICS=lo UCX_TLS=self,posix timeout 240 \
		mpiexec.mpich -launcher fork -hosts localhost "$@"
}

# It names neither libshunt nor its folder, and has libmpi first.
links_as_for_mpi_acx() {
	local paths

	read -ra paths < <(mpicc -show | cut -d' ' -f2-)
	cc -std=c11 -Wall -Wextra -Wpedantic -Werror -Iinclude -xc - "${paths[@]}" \
		-L"$build/lib" -lmpi-acx -o "$scratch/program" <<-'END' || return
		#include <mpi-acx.h>
		int main(void)
		{
			MPI_Comm comm;
			MPIX_Request request;
			int level;

			MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
			MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &comm);
			return MPIX_Init() ||
			       MPIX_Psend_init(&level, 1, 1, MPI_INT, 0, 0, comm,
					       MPI_INFO_NULL, &request) ||
			       MPIX_Finalize() || MPI_Finalize();
		}
	END
	LD_LIBRARY_PATH=$build/cuda-double open_mpi -n 2 "$scratch/program"
}

is_left_out_without_mpi() {
	make -n O="$scratch/build" MPICC=no-such-mpicc all >"$scratch/plan" &&
		grep 'Left out: libmpi-acx' "$scratch/plan" && ! grep adapters/mpix "$scratch/plan"
}

ranks=$build/tests/mpix
check "Open MPI: three ranks, mapped" open_mpi -n 3 "$ranks-openmpi" CUDA_DOUBLE_MPS=1 mapped
check "Open MPI: through the proxy, over shm, tcp and MPI" open_mpi -n 2 "$ranks-openmpi" \
	failures MPIACX_NFLAGS=1 proxy mpi SHUNT_PLUGINS=tcp MPIACX_NFLAGS=40000 proxy \
	brief MPIACX_DISABLE_MEMOPS=1 proxy plain-peer local
check "MPICH: every path" mpich -n 2 "$ranks-mpich" CUDA_DOUBLE_MPS=1 mapped mpi \
	CUDA_DOUBLE_MPS=0 SHUNT_PLUGINS=tcp proxy local
check "a program links as it does for MPI-ACX" links_as_for_mpi_acx
check "it is left out without MPI" is_left_out_without_mpi
finish
