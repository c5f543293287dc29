# SPDX-License-Identifier: MIT OR GPL-2.0-only
# The verbs suites try each device by themselves; the transport's takes the best, unless told.

RERUNS += tcp
rerun_tcp = SHUNT_PLUGINS=tcp $(filter-out %-nic %-idle,$(transport_TESTS))
