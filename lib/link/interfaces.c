// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* IP addresses, and the interfaces that the user lets us use. */
#include <arpa/inet.h>
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/ether.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "link/inet.h"
#include "util/fork.h"
#include "util/ip.h"
#include "util/log.h"
#include "util/words.h"

#define V4_OFFSET 12
/* Such as a VLAN on a bridge on a bond. */
#define MAX_STACKED_INTERFACES 4

static const uint8_t v4_prefix[V4_OFFSET] = { [10] = 0xff, [11] = 0xff };

bool ip_is_v4(const struct shunt_ip *ip)
{
	return !memcmp(ip->bytes, v4_prefix, sizeof(v4_prefix));
}

bool ip_is_loopback(const struct shunt_ip *ip)
{
	return ip_is_v4(ip) ? ip->bytes[V4_OFFSET] == IN_LOOPBACKNET :
			      !memcmp(ip, &in6addr_loopback, sizeof(*ip));
}

static bool ip_needs_scope(const struct shunt_ip *ip)
{
	return ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

const char *ip_format(const struct shunt_ip *ip, char text[SHUNT_IP_TEXT_BYTES])
{
	if (ip_is_v4(ip))
		return inet_ntop(AF_INET, ip->bytes + V4_OFFSET, text, SHUNT_IP_TEXT_BYTES);
	return inet_ntop(AF_INET6, ip->bytes, text, SHUNT_IP_TEXT_BYTES);
}

bool ip_from_socket_address(const struct sockaddr *address, struct shunt_ip *ip, uint16_t *port)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;

	if (!address || (address->sa_family != AF_INET && address->sa_family != AF_INET6))
		return false;
	if (address->sa_family == AF_INET) {
		memcpy(ip->bytes, v4_prefix, sizeof(v4_prefix));
		memcpy(ip->bytes + V4_OFFSET, &v4->sin_addr, sizeof(v4->sin_addr));
	} else {
		memcpy(ip, &v6->sin6_addr, sizeof(*ip));
	}
	if (port)
		*port = ntohs(address->sa_family == AF_INET ? v4->sin_port : v6->sin6_port);
	return true;
}

bool interface_has_ip(const struct shunt_interface *interface, const struct shunt_ip *ip)
{
	for (uint32_t i = 0; i < interface->nr_ips; i++)
		if (!memcmp(&interface->ips[i], ip, sizeof(*ip)))
			return true;
	return false;
}

/* An alias such as eth0:1 belongs to eth0. */
static void name_of(const struct ifaddrs *entry, char name[SHUNT_NAME_MAX])
{
	snprintf(name, SHUNT_NAME_MAX, "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
}

static bool is_usable(const struct shunt_net_settings *settings, const struct ifaddrs *entry,
		      struct shunt_ip *ip)
{
	char name[SHUNT_NAME_MAX], text[SHUNT_IP_TEXT_BYTES];

	if (!ip_from_socket_address(entry->ifa_addr, ip, NULL) || ip_needs_scope(ip) ||
	    (entry->ifa_flags & (IFF_UP | IFF_RUNNING)) != (IFF_UP | IFF_RUNNING))
		return false;
	name_of(entry, name);
	return is_chosen(settings->nics, name) || is_chosen(settings->nics, ip_format(ip, text));
}

/* In a network namespace that has not mounted its own, sysfs tells of another's interfaces. */
static bool sysfs_has_a_namesake(const char *name)
{
	char path[PATH_MAX], text[32] = "";
	struct ifreq request = {};
	struct ether_addr told;
	bool differs;
	FILE *file;
	int fd;

	snprintf(path, sizeof(path), "/sys/class/net/%s/address", name);
	file = fopen(path, "re");
	if (!file)
		return false;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%.*s", IFNAMSIZ - 1, name);
	fd = fd_open(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	differs = fgets(text, sizeof(text), file) && ether_aton_r(text, &told) &&
		  !ioctl(fd, SIOCGIFHWADDR, &request) &&
		  memcmp(request.ifr_hwaddr.sa_data, &told, sizeof(told)) != 0;
	fd_close(fd);
	fclose(file);
	return differs;
}

/* Its own device; or for a bond, a VLAN or a bridge, that of the first interface below it. */
static bool find_hardware(const char *name, char target[PATH_MAX])
{
	char pattern[PATH_MAX];
	int length = sprintf(pattern, "/sys/class/net/");
	bool is_found = false;

	for (; *name; name++)
		length += sprintf(pattern + length, "\\%c", *name);
	for (int level = 0; level < MAX_STACKED_INTERFACES && !is_found; level++) {
		glob_t found = {};

		sprintf(pattern + length, "/device");
		is_found = !glob(pattern, 0, NULL, &found) && realpath(found.gl_pathv[0], target);
		globfree(&found);
		length += sprintf(pattern + length, "/lower_*");
	}
	return is_found;
}

/* What sysfs does not tell stays empty. */
static void describe_hardware(struct shunt_interface *interface)
{
	char path[PATH_MAX], target[PATH_MAX], text[32] = "";
	FILE *file;

	if (interface->is_loopback || sysfs_has_a_namesake(interface->name))
		return;
	snprintf(path, sizeof(path), "/sys/class/net/%s/speed", interface->name);
	file = fopen(path, "re");
	if (file) {
		if (fgets(text, sizeof(text), file) && text[0] != '-')
			interface->speed_mbps = strtoul(text, NULL, 10);
		fclose(file);
	}
	if (interface->is_loopback || !find_hardware(interface->name, target))
		return;
	/* The last PCI device on the way: a virtio NIC hangs below its own. */
	for (const char *part = target; (part = strchr(part, '/')); part++)
		if (strcspn(part + 1, "/") == 12 && part[5] == ':' && part[11] == '.')
			snprintf(interface->bus_id, sizeof(interface->bus_id), "%.12s", part + 1);
}

static uint8_t prefix_bits_of(const struct ifaddrs *entry)
{
	struct shunt_ip mask, ones;

	memset(&ones, 0xff, sizeof(ones));
	if (!ip_from_socket_address(entry->ifa_netmask, &mask, NULL))
		return 8 * sizeof(mask);
	if (entry->ifa_netmask->sa_family == AF_INET)
		memset(&mask, 0xff, V4_OFFSET);
	return ip_common_bits(&mask, &ones);
}

static void add_ip(struct shunt_interface *interface, const struct shunt_ip *ip,
		   uint8_t prefix_bits)
{
	/* Many IPv4 addresses must leave room for one of IPv6. */
	if (interface->nr_ips >= SHUNT_INTERFACE_IPS - (uint32_t)ip_is_v4(ip))
		return;
	interface->prefix_bits[interface->nr_ips] = prefix_bits;
	interface->ips[interface->nr_ips++] = *ip;
}

/* Adds the addresses of one family on loopback, or on the others. Returns the new count. */
static int add_entries(const struct shunt_net_settings *settings, const struct ifaddrs *entry,
		       bool loopback, bool v4, struct shunt_interface *interfaces, int count,
		       int max)
{
	for (; entry; entry = entry->ifa_next) {
		struct shunt_interface found = { .is_loopback =
							 !!(entry->ifa_flags & IFF_LOOPBACK) };
		struct shunt_ip ip;
		int at = 0;

		if (found.is_loopback != loopback || !is_usable(settings, entry, &ip) ||
		    ip_is_v4(&ip) != v4)
			continue;
		name_of(entry, found.name);
		while (at < count && strcmp(interfaces[at].name, found.name) != 0)
			at++;
		if (at == max)
			continue;
		if (at == count) {
			describe_hardware(&found);
			interfaces[count++] = found;
		}
		add_ip(&interfaces[at], &ip, prefix_bits_of(entry));
	}
	return count;
}

int inet_interfaces(const struct shunt_net_settings *settings, struct shunt_interface *interfaces,
		    int max)
{
	struct ifaddrs *entries;
	int count = 0;

	if (getifaddrs(&entries))
		return fail_errno("cannot list the network interfaces");
	for (int loopback = 0; loopback < 2; loopback++)
		for (int v4 = 1; v4 >= 0; v4--)
			count = add_entries(settings, entries, loopback, v4, interfaces, count,
					    max);
	freeifaddrs(entries);
	return count;
}

bool inet_interface_is_chosen(const struct shunt_net_settings *settings, const char *name)
{
	bool chosen = is_chosen(settings->nics, name);
	char entry_name[SHUNT_NAME_MAX];
	struct ifaddrs *entries;
	struct shunt_ip ip;

	if (chosen || getifaddrs(&entries))
		return chosen;
	for (struct ifaddrs *entry = entries; entry && !chosen; entry = entry->ifa_next) {
		name_of(entry, entry_name);
		chosen = !strcmp(entry_name, name) && is_usable(settings, entry, &ip);
	}
	freeifaddrs(entries);
	return chosen;
}
