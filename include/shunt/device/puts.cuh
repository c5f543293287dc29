/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* Puts into a part of a segment that is not mapped here: they go in cells. */
#ifndef SHUNT_DEVICE_PUTS_CUH
#define SHUNT_DEVICE_PUTS_CUH

#include <shunt/device/progress.cuh>

/* Sends a header, and for a put the `c` bytes at `from`, once the link has room. */
SHUNT_DEV_SLOW int shunt_dev_send_cell(enum shunt_scope scope, struct shunt_dev_hub *hub,
				       struct shunt_dev_link *link,
				       const struct shunt_dev_words *header, const char *from)
{
	uint64_t cell = shunt_dev_group_share(
		scope, shunt_dev_leads(scope) ? shunt_dev_add(&link->reserved, 1) : 0);
	struct shunt_dev_wait wait;
	struct shunt_dev_copy copy;
	int error;

	shunt_dev_wait_init(&wait, hub, NULL);
	wait.word = &link->in->laps_freed[cell % SHUNT_DEV_CELLS];
	wait.value = cell / SHUNT_DEV_CELLS;
	/* All ranks share the proxy's link, so it may have no gap; the proxy keeps it moving. */
	if (link != hub->links)
		wait.rank = (uint32_t)(header->a >> 32);
	error = shunt_dev_advance(scope, &wait);
	if (error)
		return error;
	if (header->kind == SHUNT_DEV_CELL_PUT) {
		shunt_dev_copy_nothing(&copy);
		copy.buffer = (char *)from;
		copy.flat = link->out_cells + cell % SHUNT_DEV_CELLS * link->cell_bytes;
		copy.length = header->c;
		shunt_dev_copy_bytes(scope, &copy);
	}
	if (shunt_dev_leads(scope)) {
		shunt_dev_fence_system();
		shunt_dev_write_note(&link->out->headers[cell % SHUNT_DEV_CELLS],
				     shunt_dev_cell_stamp(cell), header);
	}
	return 0;
}

/* `signal` is a cell's header, which names the rank and the segment. */
SHUNT_DEV_SLOW int shunt_dev_put_in_cells(enum shunt_scope scope, struct shunt_dev_hub *hub,
					  const struct shunt_dev_part *part, uint64_t offset,
					  const char *from, uint64_t length,
					  const struct shunt_dev_words *signal)
{
	struct shunt_dev_link *link = &hub->links[part->link];
	struct shunt_dev_words put = { SHUNT_DEV_CELL_PUT, signal->a, 0, 0 };
	int error = 0;

	for (uint64_t done = 0; done < length && !error; done += put.c) {
		put.b = offset + done;
		put.c = shunt_dev_min(length - done, link->cell_bytes);
		error = shunt_dev_send_cell(scope, hub, link, &put, from + done);
	}
	return error ? error : shunt_dev_send_cell(scope, hub, link, signal, NULL);
}

#endif
