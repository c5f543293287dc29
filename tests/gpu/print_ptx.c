// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Prints the library's kernels, for the assembler to check. */
#include <stdio.h>

#include "memory/cuda_ptx.h"

int main(void)
{
	return fputs(cuda_ptx, stdout) < 0;
}
