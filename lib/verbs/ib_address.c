// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Reading and building the address of an InfiniBand or RoCE QP. */
#include "hca/common/ib_address.h"

#include "util/sized.h"
#include "verbs/objects.h"

int shunt_ib_address_read(const struct shunt_qp_address *address, struct shunt_ib_address *result)
{
	struct shunt_ib_address ib;
	const char *fault;

	if (!address)
		return fail_null("address");
	fault = ib_address_decode(address, &ib);
	if (fault)
		return fail(-EINVAL, "cannot read the address: %s", fault);
	return sized_write(result, &ib, shunt_ib_address);
}

int shunt_ib_address_build(const struct shunt_ib_address *given, struct shunt_qp_address *address)
{
	struct shunt_ib_address ib;
	const char *fault;
	int error;

	if (!given || !address)
		return fail_null("the description, or the place for the address,");
	error = sized_read(&ib, given, shunt_ib_address);
	if (error)
		return error;
	fault = ib_address_fault(&ib);
	if (fault)
		return fail(-EINVAL, "cannot build the address: %s", fault);
	ib_address_encode(&ib, address);
	return 0;
}
