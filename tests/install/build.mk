# SPDX-License-Identifier: MIT OR GPL-2.0-only
# Shunt as it is installed.

CI_CHECKS += check-install
CI_PACKAGES += cmake man-db pkgconf

.PHONY: check-install check-packages

# After vm-prefix, since two installs at once would race in the build folder.
check-install: vm-prefix
	@tests/install/prefix $(O)

check-packages: deb
	@O=$(O) tests/install/packages
