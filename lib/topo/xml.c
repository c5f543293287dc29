// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Checking hwloc XML before hwloc sees it.
 *
 * hwloc has two parsers, of which the usual one takes only what hwloc itself writes. Neither tells
 * why it refuses a file, and some faults make hwloc abort. So the file is checked here, and written
 * again with only the elements and attributes that grouping needs.
 */
#include <stdlib.h>
#include <string.h>

#include "topo/tree.h"
#include "util/words.h"

#define SPACE " \t\r\n"
#define NAME_ENDS SPACE "<>/=\"'"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define HOW_TO_EXPORT "make one with 'lstopo --whole-io FILE.xml'"

#define MAX_ATTRIBUTES 64
/* hwloc takes time in the square of an object's children. */
#define MAX_CHILDREN 4096
#define MAX_OS_INDEX 65535
#define MAX_VALUE_LENGTH 4096

struct tag {
	struct word name;
	bool opens, closes;
	int nr_attributes;
	struct word names[MAX_ATTRIBUTES], values[MAX_ATTRIBUTES];
};

struct scanner {
	const char *text, *at;
	FILE *out;
	/* 0 until the root element. */
	int version;
	int depth;
	struct element {
		struct word name;
		bool is_copied, is_thread;
		int nr_children;
	} open[TOPO_MAX_DEPTH];
};

static int line_of(const struct scanner *scanner)
{
	int line = 1;

	for (const char *at = scanner->text; at < scanner->at; at++)
		line += *at == '\n';
	return line;
}

static int fail_truncated(const struct scanner *scanner)
{
	return fail(-EINVAL, "it is truncated: it ends after line %d, before </topology>",
		    line_of(scanner));
}

static int fail_malformed(const struct scanner *scanner, const char *fault)
{
	if (!strchr(scanner->at, '>'))
		return fail_truncated(scanner);
	return fail(-EINVAL, "it is malformed: line %d has %s", line_of(scanner), fault);
}

static bool take(struct scanner *scanner, const char *text)
{
	bool is_there = !strncmp(scanner->at, text, strlen(text));

	scanner->at += is_there ? strlen(text) : 0;
	return is_there;
}

static void skip_space(struct scanner *scanner)
{
	scanner->at += strspn(scanner->at, SPACE);
}

static struct word take_until(struct scanner *scanner, const char *ends)
{
	struct word word = { scanner->at, strcspn(scanner->at, ends) };

	scanner->at += word.length;
	return word;
}

static int skip_past(struct scanner *scanner, const char *end)
{
	for (; *scanner->at; scanner->at++)
		if (take(scanner, end))
			return 0;
	return fail_truncated(scanner);
}

static int read_attribute(struct scanner *scanner, struct tag *tag)
{
	struct word name = take_until(scanner, NAME_ENDS), value;
	const char *quote;

	skip_space(scanner);
	if (!name.length || !take(scanner, "="))
		return fail_malformed(scanner, "a tag that is not closed");
	skip_space(scanner);
	quote = *scanner->at == '\'' ? "'" : "\"";
	if (!take(scanner, quote))
		return fail_malformed(scanner, "a value without quotes");
	value = take_until(scanner, quote);
	if (!take(scanner, quote))
		return fail_truncated(scanner);
	if (tag->nr_attributes == MAX_ATTRIBUTES)
		return fail(-E2BIG, "an element has more than %d attributes, at line %d",
			    MAX_ATTRIBUTES, line_of(scanner));
	tag->names[tag->nr_attributes] = name;
	tag->values[tag->nr_attributes++] = value;
	return 0;
}

/* From just after its '<'. */
static int read_tag(struct scanner *scanner, struct tag *tag)
{
	int error = 0;

	tag->closes = take(scanner, "/");
	tag->opens = !tag->closes;
	tag->name = take_until(scanner, NAME_ENDS);
	tag->nr_attributes = 0;
	while (!error) {
		skip_space(scanner);
		tag->closes |= take(scanner, "/");
		if (take(scanner, ">"))
			break;
		error = read_attribute(scanner, tag);
	}
	return error;
}

/* Empty if the tag lacks it. hwloc knows no other entities than those that are kept. */
static const char *value_of(const struct tag *tag, const char *name, char text[MAX_VALUE_LENGTH])
{
	static const char *const entities[] = { "&amp;", "&lt;", "&gt;", "&quot;" };
	static const char escaped[] = "&<>\"";
	struct word value = { "", 0 };
	char *to = text;

	for (int i = 0; i < tag->nr_attributes; i++)
		if (word_is(&tag->names[i], name))
			value = tag->values[i];
	for (const char *at = value.start;
	     at < value.start + value.length && to < text + MAX_VALUE_LENGTH - 8; at++) {
		const char *special;
		long code = (unsigned char)*at;
		char *end;

		for (size_t i = 0; i < ARRAY_SIZE(entities); i++) {
			if (strncmp(at, entities[i], strlen(entities[i])) != 0)
				continue;
			code = (unsigned char)escaped[i];
			at += strlen(entities[i]) - 1;
		}
		if (!strncmp(at, "&apos;", 6)) {
			code = '\'';
			at += 5;
		} else if (!strncmp(at, "&#", 2)) {
			code = strtol(at + 2 + (at[2] == 'x'), &end, at[2] == 'x' ? 16 : 10);
			at = end - (*end != ';');
		}
		code = code >= ' ' && code <= '~' ? code : '?';
		special = strchr(escaped, code);
		if (special)
			to = stpcpy(to, entities[special - escaped]);
		else
			*to++ = code;
	}
	*to = 0;
	return text;
}

/* Words of 32 bits, of which those in the middle may be left empty. */
static bool is_bitmap(const char *text)
{
	if (!strncmp(text, "0xf...f", 7) && (!text[7] || text[7] == ','))
		text += 7;
	else if (*text == ',')
		return false;
	while (*text) {
		size_t digits;

		text += strspn(text, ",");
		if (strncmp(text, "0x", 2) != 0)
			return false;
		digits = strspn(text + 2, HEX_DIGITS);
		text += 2 + digits;
		if (!digits || digits > 8 || (*text && *text != ','))
			return false;
	}
	return true;
}

static bool is_bus_id(const char *text)
{
	uint64_t address;

	return strlen(text) >= strlen("0000:00:00.0") && bus_id_parse(text, &address);
}

static bool is_pci_type(const char *text)
{
	int end = 0;

	return sscanf(text, "%*4x [%*4x:%*4x] [%*4x:%*4x] %*2x%n", &end) != EOF && end;
}

static const struct attribute {
	const char *name;
	bool (*is_valid)(const char *text);
	/* The one that stands in if it is missing. */
	const char *fallback;
} object_attributes[] = {
	{ .name = "type" },
	{ .name = "os_index" },
	{ .name = "cpuset", .is_valid = is_bitmap },
	{ "complete_cpuset", is_bitmap, "cpuset" },
	{ .name = "nodeset", .is_valid = is_bitmap },
	{ "complete_nodeset", is_bitmap, "nodeset" },
	{ .name = "name" },
	{ .name = "subtype" },
	{ .name = "kind" },
	{ .name = "depth" },
	{ .name = "cache_type" },
	{ .name = "local_memory" },
	{ .name = "bridge_type" },
	{ .name = "bridge_pci" },
	{ .name = "pci_busid", .is_valid = is_bus_id },
	{ .name = "pci_type", .is_valid = is_pci_type },
	{ .name = "pci_link_speed" },
	{ .name = "osdev_type" },
};

static bool has(const struct tag *tag, const char *name)
{
	char text[MAX_VALUE_LENGTH];

	return *value_of(tag, name, text);
}

/* hwloc makes room for every number up to this one. */
static bool has_small_index(const struct tag *tag)
{
	char text[MAX_VALUE_LENGTH];

	return *value_of(tag, "os_index", text) && strtoul(text, NULL, 10) <= MAX_OS_INDEX;
}

static int check_object(const struct scanner *scanner, const struct tag *tag)
{
	char type[MAX_VALUE_LENGTH];
	bool is_root = scanner->depth == 1;

	if (!*value_of(tag, "type", type))
		return fail_malformed(scanner, "an object with no type");
	if (is_root &&
	    !is_chosen(scanner->version > 1 ? "Machine" : "Machine,System,NUMANode", type))
		return fail_malformed(scanner, "a first object that is not a Machine");
	if (!has(tag, "cpuset") &&
	    (has(tag, "nodeset") || !is_chosen("Bridge,PCIDev,OSDev,Misc", type)))
		return fail_malformed(scanner, "an object with no cpuset");
	if (has(tag, "cpuset") && scanner->open[scanner->depth - 1].is_thread &&
	    strcmp(type, "Misc") != 0)
		return fail_malformed(scanner, "CPUs within a PU");
	if (scanner->version > 1 && has(tag, "cpuset") && !has(tag, "nodeset"))
		return fail_malformed(scanner, "an object with no nodeset");
	if (is_chosen("PU,NUMANode", type) && !has_small_index(tag))
		return fail(-EINVAL, "a PU or NUMA node at line %d has no os_index from 0 to %d",
			    line_of(scanner), MAX_OS_INDEX);
	if (!strcmp(type, "PCIDev") && (!has(tag, "pci_busid") || !has(tag, "pci_type")))
		return fail_malformed(scanner, "a PCI device with no pci_busid or no pci_type");
	return 0;
}

static int copy_object(struct scanner *scanner, const struct tag *tag)
{
	char text[MAX_VALUE_LENGTH];
	int error = check_object(scanner, tag);

	fputs("<object", scanner->out);
	for (size_t i = 0; i < ARRAY_SIZE(object_attributes) && !error; i++) {
		const struct attribute *attribute = &object_attributes[i];

		if (!*value_of(tag, attribute->name, text) &&
		    !(attribute->fallback && *value_of(tag, attribute->fallback, text)))
			continue;
		if (attribute->is_valid && !attribute->is_valid(text))
			return fail(-EINVAL, "it is malformed: on line %d, %s is '%.40s'",
				    line_of(scanner), attribute->name, text);
		fprintf(scanner->out, " %s=\"%s\"", attribute->name, text);
	}
	fputs(">\n", scanner->out);
	return error;
}

static void copy_info(struct scanner *scanner, const struct tag *tag)
{
	char name[MAX_VALUE_LENGTH], value[MAX_VALUE_LENGTH];

	fprintf(scanner->out, "<info name=\"%s\" value=\"%s\"/>\n", value_of(tag, "name", name),
		value_of(tag, "value", value));
}

static int copy_root(struct scanner *scanner, const struct tag *tag)
{
	char text[MAX_VALUE_LENGTH];

	if (word_is(&tag->name, "system") || word_is(&tag->name, "graphs"))
		return fail(-EINVAL, "it is an NCCL topology file, not hwloc XML; " HOW_TO_EXPORT);
	if (scanner->version || !word_is(&tag->name, "topology"))
		return fail(
			-EINVAL,
			"it is not hwloc XML, whose one root element is <topology>; " HOW_TO_EXPORT);
	scanner->version = strtol(value_of(tag, "version", text), NULL, 10) ?: 1;
	if (scanner->version != 1 && scanner->version != 2)
		return fail(
			-ENOTSUP,
			"it is in hwloc %d format, and hwloc 2 reads only formats 1 and 2; export it with 'lstopo --whole-io --export-xml-flags v2 FILE.xml'",
			scanner->version);
	fprintf(scanner->out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n%s\n",
		scanner->version == 2 ?
			"<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n<topology version=\"2.0\">" :
			"<!DOCTYPE topology SYSTEM \"hwloc.dtd\">\n<topology>");
	return 0;
}

static int open_element(struct scanner *scanner, const struct tag *tag)
{
	struct element *parent = scanner->depth ? &scanner->open[scanner->depth - 1] : NULL;
	bool is_copied = !parent || (parent->is_copied && word_is(&tag->name, "object"));
	char type[MAX_VALUE_LENGTH];
	int most_children = scanner->depth > 1 ? MAX_CHILDREN : 1, error = 0;

	if (scanner->depth == TOPO_MAX_DEPTH)
		return fail(-E2BIG, "it nests more than %d elements", TOPO_MAX_DEPTH);
	if (!parent)
		error = copy_root(scanner, tag);
	else if (is_copied && ++parent->nr_children > most_children)
		error = fail(-E2BIG, "it passes the limit of %d objects side by side, at line %d",
			     most_children, line_of(scanner));
	else if (is_copied)
		error = copy_object(scanner, tag);
	else if (parent->is_copied && scanner->depth > 1 && !parent->nr_children &&
		 word_is(&tag->name, "info"))
		copy_info(scanner, tag);
	scanner->open[scanner->depth++] = (struct element){
		.name = tag->name,
		.is_copied = is_copied,
		.is_thread = !strcasecmp(value_of(tag, "type", type), "PU"),
	};
	return error;
}

static int close_element(struct scanner *scanner, const struct tag *tag)
{
	const struct element *element = scanner->depth ? &scanner->open[--scanner->depth] : NULL;

	if (!element || element->name.length != tag->name.length ||
	    memcmp(element->name.start, tag->name.start, tag->name.length) != 0)
		return fail(-EINVAL, "it is malformed: line %d ends an element that is not open",
			    line_of(scanner));
	if (!scanner->depth && !element->nr_children)
		return fail(-EINVAL, "its <topology> is empty; " HOW_TO_EXPORT);
	if (element->is_copied)
		fprintf(scanner->out, "</%.*s>\n", tag->name.length, tag->name.start);
	return 0;
}

/* From just after a '<'. */
static int scan_markup(struct scanner *scanner)
{
	struct tag tag;
	int error;

	if (take(scanner, "!--"))
		return skip_past(scanner, "-->");
	if (take(scanner, "![CDATA["))
		return skip_past(scanner, "]]>");
	if (take(scanner, "?"))
		return skip_past(scanner, "?>");
	if (take(scanner, "!")) {
		take_until(scanner, "[>");
		if (take(scanner, "["))
			return fail(-EINVAL, "it declares entities, which hwloc XML never does");
		return skip_past(scanner, ">");
	}
	error = read_tag(scanner, &tag);
	if (!error && tag.opens)
		error = open_element(scanner, &tag);
	return !error && tag.closes ? close_element(scanner, &tag) : error;
}

static int scan(struct scanner *scanner)
{
	int error = 0;

	take(scanner, BYTE_ORDER_MARK);
	skip_space(scanner);
	if (!*scanner->at)
		return fail(-EINVAL, "it is empty; " HOW_TO_EXPORT);
	if (*scanner->at != '<')
		return fail(-EINVAL, "it is not XML; " HOW_TO_EXPORT);
	while (!error && take(scanner, "<")) {
		error = scan_markup(scanner);
		take_until(scanner, "<");
	}
	return !error && (scanner->depth || !scanner->version) ? fail_truncated(scanner) : error;
}

int xml_read(const char *path, char **xml)
{
	struct scanner scanner = {};
	char *text, *copy = NULL;
	size_t length;
	int error = file_read_text(path, &text);

	if (error)
		return error;
	scanner.text = scanner.at = text;
	scanner.out = open_memstream(&copy, &length);
	if (scanner.out)
		error = scan(&scanner);
	if (!scanner.out || fclose(scanner.out))
		error = fail(-ENOMEM, "there is no memory to read it");
	free(text);
	if (error)
		free(copy);
	else
		*xml = copy;
	return error;
}
