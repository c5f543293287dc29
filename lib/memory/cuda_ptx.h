/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Shunt's kernels, as text that the driver compiles. `make gpu-tests` assembles them. */
#ifndef MEMORY_CUDA_PTX_H
#define MEMORY_CUDA_PTX_H

/* clang-format off */

/*
 * Copies as many whole units from %from on as end by %limit, if both sides are aligned to them, and
 * moves %from past them. A thread has four loads under way at a time, to cover their latency.
 */
#define PTX_COPY_UNITS(unit, type, a, b, c, d) \
	"  or.b64 %bytes, %from, %shift;\n" \
	"  and.b64 %bytes, %bytes, " unit " - 1;\n" \
	"  setp.ne.u64 %past, %bytes, 0;\n" \
	"  @%past bra done" unit ";\n" \
	"  mad.wide.u32 %at0, %thread, " unit ", %from;\n" \
	"  mul.wide.u32 %step, %threads, " unit ";\n" \
	"  and.b64 %from, %limit, -" unit ";\n" \
	"four" unit ":\n" \
	"  add.u64 %at1, %at0, %step;\n" \
	"  add.u64 %at2, %at1, %step;\n" \
	"  add.u64 %at3, %at2, %step;\n" \
	"  setp.ge.u64 %past, %at3, %from;\n" \
	"  @%past bra one" unit ";\n" \
	"  ld.global" type " " a ", [%at0];\n" \
	"  ld.global" type " " b ", [%at1];\n" \
	"  ld.global" type " " c ", [%at2];\n" \
	"  ld.global" type " " d ", [%at3];\n" \
	PTX_STORE(type, "%at0", a) \
	PTX_STORE(type, "%at1", b) \
	PTX_STORE(type, "%at2", c) \
	PTX_STORE(type, "%at3", d) \
	"  add.u64 %at0, %at3, %step;\n" \
	"  bra four" unit ";\n" \
	"one" unit ":\n" \
	"  setp.ge.u64 %past, %at0, %from;\n" \
	"  @%past bra done" unit ";\n" \
	"  ld.global" type " " a ", [%at0];\n" \
	PTX_STORE(type, "%at0", a) \
	"  add.u64 %at0, %at0, %step;\n" \
	"  bra one" unit ";\n" \
	"done" unit ":\n"

#define PTX_STORE(type, at, value) \
	"  add.u64 %to, " at ", %shift;\n" \
	"  st.global" type " [%to], " value ";\n"

static const char cuda_ptx[] =
	".version 6.0\n"
	".target sm_70\n"
	".address_size 64\n"

	/*
	 * Each thread moves one unit of 1 or 8 bytes. The fence pairs with the queue's load of the
	 * word.
	 */
	".visible .entry shunt_copy_and_store(.param .u64 to, .param .u64 from,\n"
	"  .param .u64 word, .param .u64 value, .param .u32 unit)\n"
	"{\n"
	"  .reg .u64 %to, %from, %word, %data;\n"
	"  .reg .u32 %thread, %unit, %byte;\n"
	"  .reg .pred %wide, %other;\n"
	"  ld.param.u64 %to, [to];\n"
	"  ld.param.u64 %from, [from];\n"
	"  ld.param.u32 %unit, [unit];\n"
	"  mov.u32 %thread, %tid.x;\n"
	"  mad.wide.u32 %to, %thread, %unit, %to;\n"
	"  mad.wide.u32 %from, %thread, %unit, %from;\n"
	"  setp.eq.u32 %wide, %unit, 8;\n"
	"  @%wide ld.global.u64 %data, [%from];\n"
	"  @%wide st.global.u64 [%to], %data;\n"
	"  @!%wide ld.global.u8 %byte, [%from];\n"
	"  @!%wide st.global.u8 [%to], %byte;\n"
	"  bar.sync 0;\n"
	"  setp.ne.u32 %other, %thread, 0;\n"
	"  @%other ret;\n"
	"  ld.param.u64 %word, [word];\n"
	"  ld.param.u64 %data, [value];\n"
	"  st.release.sys.global.u64 [%word], %data;\n"
	"  ret;\n"
	"}\n"

	/* Each block of threads makes the copy that one struct gpu_copy describes. */
	".visible .entry shunt_copy_table(.param .u64 table)\n"
	"{\n"
	"  .reg .u64 %entry, %to, %from, %limit, %shift, %bytes, %step, %at<4>;\n"
	"  .reg .u32 %index, %thread, %threads, %a<4>, %b<4>, %c<4>, %d<4>;\n"
	"  .reg .pred %past;\n"
	"  ld.param.u64 %entry, [table];\n"
	"  mov.u32 %index, %ctaid.x;\n"
	"  mov.u32 %thread, %tid.x;\n"
	"  mov.u32 %threads, %ntid.x;\n"
	"  mad.wide.u32 %entry, %index, 24, %entry;\n"
	"  ld.global.u64 %to, [%entry];\n"
	"  ld.global.u64 %from, [%entry+8];\n"
	"  ld.global.u64 %bytes, [%entry+16];\n"
	"  sub.u64 %shift, %to, %from;\n"
	"  add.u64 %limit, %from, %bytes;\n"
	PTX_COPY_UNITS("16", ".v4.u32", "{%a0,%a1,%a2,%a3}", "{%b0,%b1,%b2,%b3}",
		       "{%c0,%c1,%c2,%c3}", "{%d0,%d1,%d2,%d3}")
	PTX_COPY_UNITS("4", ".u32", "%a0", "%b0", "%c0", "%d0")
	PTX_COPY_UNITS("1", ".u8", "%a0", "%b0", "%c0", "%d0")
	"  ret;\n"
	"}\n"

	/* One thread makes a struct gpu_atomic. */
	".visible .entry shunt_atomic_word(.param .u64 word, .param .u64 old,\n"
	"  .param .u64 operand, .param .u64 compare, .param .u32 action)\n"
	"{\n"
	"  .reg .u64 %word, %old, %operand, %compare, %value;\n"
	"  .reg .u32 %action;\n"
	"  .reg .pred %is;\n"
	"  ld.param.u64 %word, [word];\n"
	"  ld.param.u64 %old, [old];\n"
	"  ld.param.u64 %operand, [operand];\n"
	"  ld.param.u64 %compare, [compare];\n"
	"  ld.param.u32 %action, [action];\n"
	"  setp.eq.u32 %is, %action, 0;\n"
	"  @%is atom.acq_rel.sys.global.add.u64 %value, [%word], %operand;\n"
	"  setp.eq.u32 %is, %action, 1;\n"
	"  @%is atom.acq_rel.sys.global.exch.b64 %value, [%word], %operand;\n"
	"  setp.eq.u32 %is, %action, 2;\n"
	"  @%is atom.acq_rel.sys.global.cas.b64 %value, [%word], %compare, %operand;\n"
	"  setp.eq.u32 %is, %action, 3;\n"
	"  @%is atom.acq_rel.sys.global.and.b64 %value, [%word], %operand;\n"
	"  setp.eq.u32 %is, %action, 4;\n"
	"  @%is atom.acq_rel.sys.global.or.b64 %value, [%word], %operand;\n"
	"  setp.eq.u32 %is, %action, 5;\n"
	"  @%is atom.acq_rel.sys.global.xor.b64 %value, [%word], %operand;\n"
	"  st.release.sys.global.u64 [%old], %value;\n"
	"  ret;\n"
	"}\n";

/* clang-format on */

#endif
