// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Unguessable bytes. */
#include "util/secret.h"

#include <sys/random.h>

#include "util/log.h"

int random_bytes(void *bytes, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = getrandom((char *)bytes + done, length - done, 0);

		if (got >= 0)
			done += got;
		else if (errno != EINTR)
			return fail_errno("getrandom() gave no random bytes");
	}
	return 0;
}
