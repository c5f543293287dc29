// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Topology files as editors save them, files that are something else, and damaged ones. */
#include <unistd.h>

#include "tools/json.h"
#include "topo/machine.h"

#define MAX_FILE_BYTES (16 * TEST_MIB)

/* With every `from` changed; from malloc(). */
static char *replaced(const char *text, const char *from, const char *to)
{
	char *result = NULL;
	size_t length;
	FILE *file = open_memstream(&result, &length);

	assert_present(file);
	for (const char *at; (at = strstr(text, from)); text = at + strlen(from))
		fprintf(file, "%.*s%s", (int)(at - text), text, to);
	fputs(text, file);
	assert_ok(fclose(file));
	return result;
}

static int open_changed(const char *from, const char *to, struct shunt_topo **topo)
{
	char *text = replaced(machine_xml(), from, to);
	int error;

	assert_holds(machine_xml(), from);
	error = topo_open(file_of(text, strlen(text)), topo);
	free(text);
	return error;
}

static void the_way_that_a_file_is_saved_changes_nothing(void **state)
{
	static const char *const changes[][2] = {
		{ "<?xml", "\xef\xbb\xbf<?xml" },
		{ "<?xml", "\n  \n<?xml" },
		{ "<?xml", "\xef\xbb\xbf\r\n<?xml" },
		{ "\n", "\r\n" },
		{ "\n", "\r" },
		{ "\n", "" },
		{ "\"", "'" },
		{ "\" ", "\"\n\t" },
		{ "=", " = " },
		{ "<object type=\"PCIDev\"",
		  "<!-- <a> --><object note=\"&nbsp;\" type=\"PCIDev\"" },
		{ "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n", "" },
		{ "</topology>", "<cpukind cpuset=\"?\"><info name=\"a\"/></cpukind></topology>" },
	};
	struct shunt_topo *topo;
	char *expected, *xml, *wide;
	size_t length;

	machine_regular(2, 1, 2, 3);
	expected = strdup(topo_text(machine_topo(), SHUNT_TOPO_JSON));
	for (size_t i = 0; i < sizeof(changes) / sizeof(changes[0]); i++) {
		assert_ok(open_changed(changes[i][0], changes[i][1], &topo));
		assert_string_equal(topo_text(topo, SHUNT_TOPO_JSON), expected);
	}

	xml = machine_xml();
	length = 2 * strlen(xml) + 2;
	wide = calloc(1, length);
	assert_present(wide);
	wide[0] = (char)0xff;
	wide[1] = (char)0xfe;
	for (size_t i = 0; xml[i]; i++)
		wide[2 + 2 * i] = xml[i];
	assert_ok(topo_open(file_of(wide, length), &topo));
	assert_string_equal(topo_text(topo, SHUNT_TOPO_JSON), expected);
	free(wide);
	free(expected);
}

static void assert_refused(const char *path, const char *cause)
{
	struct shunt_topo *topo;

	assert_true(topo_open(path, &topo) < 0);
	assert_null(topo);
	assert_error_names(path);
	assert_error_names(cause);
}

static void what_is_not_a_topology_is_named(void **state)
{
	static const char *const cases[][2] = {
		{ "", "it is empty" },
		{ "\xef\xbb\xbf\r\n", "it is empty" },
		{ "Machine (24GB total)\n", "it is not XML" },
		{ "<html></html>", "not hwloc XML" },
		{ "<topology version=\"2.0\"/>", "<topology> is empty" },
		{ "<!-- p5 -->\n<system version=\"1\"><cpu numaid=\"0\"/></system>",
		  "an NCCL topology file" },
		{ "<!DOCTYPE a [<!ENTITY a \"&a;&a;\">]><topology>&a;</topology>",
		  "declares entities" },
	};
	const char *nccl;

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
		assert_refused(file_of(cases[i][0], strlen(cases[i][0])), cases[i][1]);
	machine_regular(1, 1, 1, 1);
	nccl = topo_text(machine_topo(), SHUNT_TOPO_NCCL);
	assert_refused(file_of(nccl, strlen(nccl)), "an NCCL topology file");
	assert_refused(file_of("\x1f\x8b\x08\0\0", 5), "compressed");
	assert_refused("/no/such/file", "No such file");
	assert_refused("/", "Is a directory");
}

static void faults_within_a_file_are_named(void **state)
{
	static const char *const cases[][3] = {
		{ "version=\"2.0\"", "version=\"3.0\"", "hwloc 3 format" },
		{ "version=\"2.0\"", "version=\"3.0\"", "--export-xml-flags v2" },
		{ "</object>\n</topology>", "</topology>", "an element that is not open" },
		{ "os_index=\"0\"", "os_index=0", "line 4 has a value without quotes" },
		{ "0x0000000f", "0-3", "cpuset is '0-3'" },
		{ "0000:04:00.0", "four", "pci_busid is 'four'" },
		{ "0000:04:00.0", "0000:06:00.0", "two devices at 0000:06:00.0" },
		{ "[15b3:1021]", "ConnectX", "pci_type is" },
		{ "\"Package\"", "\"PU\"", "CPUs within a PU" },
		{ "\"Bridge\"", "\"NUMANode\"", "an object with no cpuset" },
		{ "os_index=\"3\"", "os_index=\"-1\"", "no os_index from 0 to 65535" },
		{ "os_index=\"3\"", "os_index=\"65536\"", "no os_index from 0 to 65535" },
		{ "\"PU\"", "\"Thread\"", "hwloc refuses" },
		{ "<object type=\"PU\"", "<a><a><a><a><a><a><a><a><a><a><object type=\"PU\"",
		  "nests" },
	};
	struct shunt_topo *topo;

	machine_regular(1, 1, 1, 1);
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_true(open_changed(cases[i][0], cases[i][1], &topo) < 0);
		assert_error_names(cases[i][2]);
	}
}

static void a_file_cut_anywhere_is_called_truncated(void **state)
{
	const char *xml;

	machine_regular(1, 1, 1, 1);
	xml = machine_xml();
	for (size_t length = 1; length < strlen(xml) - 1; length += test_is_long() ? 1 : 11)
		assert_refused(file_of(xml, length), "truncated");
}

static void the_limit_on_size_is_exact(void **state)
{
	char *padded = malloc(MAX_FILE_BYTES + 1);
	struct shunt_topo *topo;

	assert_present(padded);
	machine_regular(1, 1, 1, 1);
	memset(padded, '\n', MAX_FILE_BYTES + 1);
	*stpcpy(padded, machine_xml()) = '\n';
	assert_ok(topo_open(file_of(padded, MAX_FILE_BYTES), &topo));
	assert_refused(file_of(padded, MAX_FILE_BYTES + 1), "16 MiB");
	assert_refused("/dev/zero", "16 MiB");
	free(padded);
}

/* Opens the machine's file with so many copies of `piece` before each `place`. */
static int open_with_copies(const char *piece, int count, const char *place)
{
	char *text = malloc(count * strlen(piece) + strlen(place) + 1), *end = text;
	struct shunt_topo *topo;
	int error;

	assert_present(text);
	while (count--)
		end = stpcpy(end, piece);
	memcpy(end, place, strlen(place) + 1);
	error = open_changed(place, text, &topo);
	free(text);
	return error;
}

static void the_limits_on_attributes_and_children_are_named(void **state)
{
	machine_regular(1, 1, 1, 1);
	assert_result(open_with_copies("a=\"\" ", 64, "type=\"PU\""), -E2BIG);
	assert_error_names("more than 64 attributes");
	assert_result(open_with_copies("<object type=\"Misc\"/>", 4096, "</object>\n</topology>"),
		      -E2BIG);
	assert_error_names("limit of 4096 objects side by side");
}

static void names_stay_text(void **state)
{
	struct shunt_topo *topo;
	const char *text;

	machine_regular(1, 1, 1, 1);
	sprintf(part_of(PART_GPU, 0)->model, "&lt;script&gt;&amp;amp;&quot;/&gt;]]&gt;%%s%%n");
	sprintf(part_of(PART_NIC, 0)->rdma_device, "\\&quot;},&#10;&#x1b;[2J\xff&apos;&");
	topo = machine_topo();
	assert_string_equal(shunt_topo_gpu_get(topo, 0)->name, "<script>&amp;\"/>]]>%s%n");
	assert_string_equal(shunt_topo_nic_get(topo, 0)->name, "\\\"},??[2J?'&");

	text = topo_text(topo, SHUNT_TOPO_JSON);
	assert_string_equal(json_line(text), "");
	assert_holds(text, "\"name\":\"\\\\\\\"},??[2J?'&\"");
	text = topo_text(topo, SHUNT_TOPO_SVG);
	assert_holds(text, "&#60;script&#62;&#38;amp;&#34;/&#62;]]&#62;%s%n");
	assert_null(strstr(text, "<script"));
	for (const char *at = text; (at = strchr(at, '&')); at++)
		assert_int_equal(at[1], '#');
	assert_null(strstr(topo_text(topo, SHUNT_TOPO_NCCL), "script"));
	assert_null(strchr(topo_text(topo, SHUNT_TOPO_TREE), '\x1b'));
}

/* Puts another of the file's values, or lines, in place of one. */
static char *spliced(const char *xml, uint64_t *seed)
{
	const char *marks = test_random(seed) % 3 ? "\"" : "\n";
	const char *to = xml + test_random(seed) % strlen(xml),
		   *from = xml + test_random(seed) % strlen(xml);
	char *result;

	to = strstr(to, *marks == '"' ? "=\"" : "\n<") ?: strchr(xml, '=');
	from = strstr(from, *marks == '"' ? "=\"" : "\n<") ?: strchr(xml, '=');
	assert_true(asprintf(&result, "%.*s%.*s%s", (int)(to + 2 - xml), xml,
			     (int)strcspn(from + 2, marks), from + 2,
			     to + 2 + strcspn(to + 2, marks)) > 0);
	return result;
}

static void a_damaged_file_is_read_or_refused(void **state)
{
	size_t nr_read = 0, count = test_count(300, 10000);

	machine_regular(2, 1, 1, 1);
	for (uint64_t round = 1; round <= count; round++) {
		uint64_t seed = round;
		char *once = spliced(machine_xml(), &seed), *twice = spliced(once, &seed);
		const char *xml = round % 2 ? once : twice;
		struct shunt_topo *topo;

		if (topo_open(file_of(xml, strlen(xml)), &topo))
			assert_error_names("cannot use the topology file");
		for (int format = 0; topo && format <= SHUNT_TOPO_SVG; format++)
			assert_true(*topo_text(topo, format));
		nr_read += !!topo;
		free(once);
		free(twice);
	}
	assert_in_range(nr_read, 1, count - 1);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_way_that_a_file_is_saved_changes_nothing),
		cmocka_unit_test(what_is_not_a_topology_is_named),
		cmocka_unit_test(faults_within_a_file_are_named),
		cmocka_unit_test(a_file_cut_anywhere_is_called_truncated),
		cmocka_unit_test(the_limit_on_size_is_exact),
		cmocka_unit_test(the_limits_on_attributes_and_children_are_named),
		cmocka_unit_test(names_stay_text),
		cmocka_unit_test(a_damaged_file_is_read_or_refused),
	};

	/* Or it warns of each damaged file whose CPUs are out of order. */
	setenv("HWLOC_HIDE_ERRORS", "2", 1);
	return run_selected_tests(tests, argc, argv);
}
