// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The network settings that a device list hands to its plug-ins. */
#include "verbs/net_settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/settings.h"

#define DEFAULT_PEER_TIMEOUT_S 30
/* Keep-alives count whole seconds, and one must be sent and missed. */
#define MIN_PEER_TIMEOUT_S 2
#define MAX_PEER_TIMEOUT_S 86400

static int read_text(const char *name, const char *field, char *text, size_t size)
{
	const char *given = setting_or_field(name, field);

	if (strlen(given) >= size)
		return fail(-E2BIG, "%s is longer than %zu bytes", name, size - 1);
	memcpy(text, given, strlen(given) + 1);
	return 0;
}

static int read_folder(const char *field, struct shunt_net_settings *settings)
{
	char *folder = settings->socket_dir;
	int error = read_text("SHUNT_SOCKET_DIR", field, folder, sizeof(settings->socket_dir));

	/* A relative one would move with the program's working folder. */
	if (!error && *folder && *folder != '/')
		return fail(-EINVAL, "SHUNT_SOCKET_DIR is '%s'; use an absolute path", folder);
	return error;
}

/* 0 if there is none. */
static unsigned long take_number(const char **text)
{
	return isdigit((unsigned char)**text) ? strtoul(*text, (char **)text, 10) : 0;
}

static int read_ports(const char *field, struct shunt_net_settings *settings)
{
	const char *given = setting_or_field("SHUNT_PORTS", field), *rest = given;
	unsigned long first, last;

	if (!*given)
		return 0;
	first = last = take_number(&rest);
	if (*rest == '-') {
		rest++;
		last = take_number(&rest);
	}
	if (*rest || !first || last < first || last > UINT16_MAX)
		return fail(-EINVAL, "SHUNT_PORTS is '%.64s'; use a range such as 40000-40100",
			    given);
	settings->first_port = first;
	settings->last_port = last;
	return 0;
}

static int read_timeout(uint32_t field, struct shunt_net_settings *settings)
{
	const char *rest = field ? NULL : setting_text("SHUNT_PEER_TIMEOUT");
	unsigned long seconds = rest ? take_number(&rest) : field ?: DEFAULT_PEER_TIMEOUT_S;

	if ((rest && *rest && strcmp(rest, "s") != 0) || seconds < MIN_PEER_TIMEOUT_S ||
	    seconds > MAX_PEER_TIMEOUT_S)
		return fail(-EINVAL, "%s must be a whole number of seconds from %d to %d",
			    field ? "peer_timeout_s" : "SHUNT_PEER_TIMEOUT", MIN_PEER_TIMEOUT_S,
			    MAX_PEER_TIMEOUT_S);
	settings->peer_timeout_s = seconds;
	return 0;
}

int net_settings_read(const struct shunt_device_list_attr *attr,
		      struct shunt_net_settings *settings)
{
	int error = read_text("SHUNT_NICS", attr->nics, settings->nics, sizeof(settings->nics));

	if (!error)
		error = read_text("SHUNT_RDMA", attr->rdma, settings->rdma, sizeof(settings->rdma));
	if (!error)
		error = read_folder(attr->socket_dir, settings);
	if (!error)
		error = read_ports(attr->ports, settings);
	return error ?: read_timeout(attr->peer_timeout_s, settings);
}
