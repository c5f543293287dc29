#!/bin/sh
# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Prints a HAVE_ macro for each fragment of probe.c that compiles: probe.sh CC FLAGS...
# Version numbers would miss backports. Nothing is linked, so a symbol's licence cannot matter.
source=$(dirname "$0")/probe.c

compiles() {
	name=$1
	shift
	"$@" -Werror=implicit-function-declaration -fsyntax-only "-DPROBE_$name" "$source"
}

if ! compiles GOOD "$@" || compiles BAD "$@" 2>/dev/null; then
	echo "shunt: the control probes misbehave; check the kernel headers and the compiler" >&2
	exit 1
fi
for probe in VM_FLAGS_SET EVENTFD_SIGNAL_COUNT; do
	if compiles $probe "$@" 2>/dev/null; then
		echo "#define HAVE_$probe 1"
	fi
done
