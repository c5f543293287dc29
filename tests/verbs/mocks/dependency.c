// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A library that a mock plug-in links to and cannot find, and that is itself no plug-in. */
#include <shunt/base.h>

SHUNT_API int mock_dependency(void);

int mock_dependency(void)
{
	return 0;
}
