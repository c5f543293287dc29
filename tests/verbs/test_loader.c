// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The loader, with broken plug-ins; and the verbs layer over a verbs-native one. */
#include <dlfcn.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "verbs/fixture.h"

#define MOCKS "tests/mock-plugins"
#define WHOLE SIZE_MAX

static char scratch[PATH_MAX];

static int make_scratch(void **state)
{
	const char *base = getenv("TMPDIR");

	snprintf(scratch, sizeof(scratch), "%s/shunt-loader-XXXXXX", base ? base : "/tmp");
	return !mkdtemp(scratch);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static int remove_scratch(void **state)
{
	return nftw(scratch, remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

#define scratch_test(test) cmocka_unit_test_setup_teardown(test, make_scratch, remove_scratch)

/* Valid until the next call. */
static const char *in_scratch(const char *file)
{
	static char path[2 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", scratch, file);
	return path;
}

/* Copies the first `length` bytes of a built file, and returns how many there were. */
static size_t copy_to_scratch(const char *from, const char *to, size_t length)
{
	int in = open(built(from), O_RDONLY), out;
	ssize_t copied;

	unlink(in_scratch(to));
	out = open(in_scratch(to), O_WRONLY | O_CREAT, 0700);
	copied = sendfile(out, in, NULL, min_u64(length, INT_MAX));
	assert_true(copied >= 0);
	close(in);
	close(out);
	return copied;
}

static struct shunt_device_list *list_of(const char *plugins, const char *path)
{
	struct shunt_device_list_attr attr = { .plugins = plugins, .plugin_path = path };
	struct shunt_device_list *list = NULL;

	require(!shunt_device_list_create(&attr, &list));
	return list;
}

static int devices_of(const struct shunt_device_list *list, const char *plugin)
{
	const struct shunt_device_info *info;
	int count = 0;

	for (int i = 0; (info = shunt_device_list_get(list, i)); i++)
		count += !strcmp(info->plugin, plugin);
	return count;
}

static void assert_skipped(const struct shunt_device_list *list, const char *name,
			   const char *words)
{
	const char *plugin = "", *why = "";

	for (int i = 0; strcmp(plugin, name) != 0; i++)
		if (shunt_device_list_skipped(list, i, &plugin, &why))
			fail_msg("%s was not skipped", name);
	if (!strstr(why, words))
		fail_msg("the reason for %s, \"%s\", does not say \"%s\"", name, why, words);
}

static void each_broken_plugin_is_skipped_with_its_reason_and_hides_no_other(void **state)
{
	static const char *const reasons[][2] = {
		{ "new_abi", "ABI 42" },
		{ "new_abi", "has ABI 1" },
		{ "short_descriptor", "descriptor has 8 bytes" },
		{ "short_table", "shunt_work_ops has 8 bytes" },
		{ "no_table", "`messages` and `work`" },
		{ "no_call", "`cq_poll`" },
		{ "boastful", "`post_recv`" },
		{ "no_dependency", "libmockdependency.so" },
		{ "no_symbol", "mock_dependency" },
		{ "load_fails", "the mock will not load" },
		{ "no_device", "no device" },
		{ "endless", "Input/output error" },
	};
	struct shunt_device_list *list = list_of(NULL, built(MOCKS));

	for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
		assert_skipped(list, reasons[i][0], reasons[i][1]);
		assert_skipped(list, reasons[i][0], MOCKS);
		assert_int_equal(devices_of(list, reasons[i][0]), 0);
	}
	assert_int_equal(devices_of(list, "native"), 2);
	assert_int_equal(devices_of(list, "shm"), 1);
	assert_result(shunt_device_list_skipped(list, 1000, NULL, NULL), -ENOENT);
	shunt_device_list_destroy(list);
}

static void files_that_are_no_plugins_are_skipped(void **state)
{
	const char *long_name = "name_that_is_longer_than_any_plugin_may_have";
	struct shunt_device_list *list;
	char file[NAME_MAX];
	FILE *text;

	copy_to_scratch(MOCKS "/shunt-native.so", "shunt-empty.so", 0);
	copy_to_scratch(MOCKS "/shunt-native.so", "shunt-renamed.so", WHOLE);
	copy_to_scratch(MOCKS "/libmockdependency.so", "shunt-library.so", WHOLE);
	snprintf(file, sizeof(file), "shunt-%s.so", long_name);
	copy_to_scratch(MOCKS "/shunt-native.so", file, WHOLE);
	assert_ok(mkdir(in_scratch("shunt-folder.so"), 0700));
	assert_ok(mkfifo(in_scratch("shunt-fifo.so"), 0600));
	assert_ok(symlink("nowhere", in_scratch("shunt-dangling.so")));
	text = fopen(in_scratch("shunt-text.so"), "w");
	assert_present(text);
	fputs("INPUT(-lshunt)\n", text);
	fclose(text);

	list = list_of(NULL, scratch);
	assert_skipped(list, "empty", "empty");
	assert_skipped(list, "renamed", "calls itself 'native'");
	assert_skipped(list, "library", "does not export `shunt_plugin`");
	assert_skipped(list, long_name, "longer than 31");
	assert_skipped(list, "folder", "not a regular file");
	assert_skipped(list, "fifo", "not a regular file");
	assert_skipped(list, "dangling", "No such file");
	assert_skipped(list, "text", "not an ELF library");
	assert_int_equal(devices_of(list, "shm"), 1);
	shunt_device_list_destroy(list);
}

static void a_file_cut_short_anywhere_gives_way_to_a_whole_one(void **state)
{
	const char *whole = "lib/shunt/shunt-shm.so";
	size_t size = copy_to_scratch(whole, "shunt-shm.so", WHOLE);

	for (size_t length = 1; length < size; length += 1 + min_u64(length, (size - length) / 2)) {
		struct shunt_device_list *list;

		copy_to_scratch(whole, "shunt-shm.so", length);
		list = list_of("shm", scratch);
		assert_skipped(list, "shm", "truncated");
		assert_int_equal(devices_of(list, "shm"), 1);
		shunt_device_list_destroy(list);
	}
}

static void devices_come_once_each_by_falling_priority(void **state)
{
	struct shunt_device_list *list;
	char path[4 * PATH_MAX];

	copy_to_scratch(MOCKS "/shunt-native.so", "shunt-native.so", WHOLE);
	snprintf(path, sizeof(path), ":%s::%s:", scratch, built(MOCKS));
	list = list_of("shm,native", path);
	assert_string_equal(shunt_device_list_get(list, 0)->name, "native2");
	assert_string_equal(shunt_device_list_get(list, 1)->name, "shm0");
	assert_string_equal(shunt_device_list_get(list, 2)->name, "native1");
	assert_null(shunt_device_list_get(list, 3));
	assert_null(shunt_device_list_get(list, -1));
	shunt_device_list_destroy(list);
}

static void plugins_are_chosen_by_their_exact_names(void **state)
{
	struct shunt_device_list *list = list_of(" native ,, sh,shm2\t", built(MOCKS));
	struct shunt_device *device = NULL;

	assert_int_equal(devices_of(list, "native"), 2);
	assert_skipped(list, "shm", "SHUNT_PLUGINS");
	assert_skipped(list, "sh", "native, new_abi");
	assert_skipped(list, "shm2", "shm");
	assert_result(shunt_device_open(list, "shm0", NULL, &device), -ENODEV);
	assert_error_names("native2, native1");
	assert_result(shunt_device_open(list, NULL, NULL, &device), -ENODEV);
	assert_null(device);
	shunt_device_list_destroy(list);

	list = list_of(" , ", NULL);
	assert_int_equal(devices_of(list, "shm"), 1);
	shunt_device_list_destroy(list);
}

static void attributes_take_the_place_of_the_environment(void **state)
{
	struct shunt_device_list *by_variable, *by_field;

	setenv("SHUNT_PLUGINS", "native", 1);
	setenv("SHUNT_PLUGIN_PATH", built(MOCKS), 1);
	by_variable = list_of(NULL, NULL);
	by_field = list_of("shm,native", "");
	unsetenv("SHUNT_PLUGINS");
	unsetenv("SHUNT_PLUGIN_PATH");
	assert_true(devices_of(by_variable, "native") && !devices_of(by_variable, "shm"));
	assert_true(!devices_of(by_field, "native") && devices_of(by_field, "shm"));
	shunt_device_list_destroy(by_variable);
	shunt_device_list_destroy(by_field);
}

static void collect(void *text, enum shunt_log_level level, const char *message)
{
	fprintf(text, "%s\n", message);
}

static void the_log_explains_each_choice(void **state)
{
	char path[4 * PATH_MAX], *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);

	snprintf(path, sizeof(path), "%s:%s", in_scratch("absent"), built(MOCKS));
	shunt_log_set(SHUNT_LOG_INFO, collect, stream);
	shunt_device_list_destroy(list_of(NULL, path));
	shunt_log_set(SHUNT_LOG_WARN, NULL, NULL);
	fclose(stream);
	assert_non_null(strstr(text, "absent' for plug-ins: No such file"));
	assert_non_null(strstr(text, "found device shm0"));
	assert_non_null(strstr(text, "skipped plug-in new_abi"));
	assert_non_null(strstr(text, "first device is not permitted"));
	free(text);
}

static void a_native_plugin_gets_settled_attributes_and_may_lack_calls(void **state)
{
	struct shunt_device_list *list = list_of("native", built(MOCKS));
	struct shunt_qp_address address = { 0 };
	struct shunt_recv_wr recv = { 0 };
	struct shunt_srq *srq;
	struct shunt_wc wc;
	struct end end = { 0 };

	assert_result(shunt_device_open(list, "native1", NULL, &end.device), -EIO);
	assert_error_names("cannot open native1: the mock is out of order");
	assert_ok(shunt_device_open(list, "native2", NULL, &end.device));
	shunt_device_list_destroy(list);
	assert_string_equal(shunt_device_query(end.device)->plugin, "native");
	assert_ok(shunt_pd_create(end.device, &end.pd));
	assert_ok(shunt_cq_create(end.device, NULL, &end.send_cq));
	end.qp = end_create_qp(&end, NULL);
	end.buffer = region_create(&end, 100, SHUNT_ACCESS_REMOTE_WRITE);
	assert_int_equal(end.buffer.lkey, 100);
	assert_int_equal(end.buffer.rkey, SHUNT_ACCESS_REMOTE_WRITE | SHUNT_ACCESS_LOCAL_WRITE);

	assert_ok(shunt_qp_status(end.qp));
	post_send(&end, 5, 0, 8);
	wc = expect_sent(&end, 5);
	assert_int_equal(wc.length, shunt_device_query(end.device)->max_qp_depth);
	assert_ptr_equal(wc.qp_user, &end);

	assert_result(shunt_cq_wait(end.send_cq, &wc, 1, SHUNT_FOREVER), -EOPNOTSUPP);
	assert_result(shunt_qp_get_address(end.qp, &address), -EOPNOTSUPP);
	assert_result(shunt_qp_connect(end.qp, &address), -EOPNOTSUPP);
	assert_result(shunt_qp_abort(end.qp), -EOPNOTSUPP);
	assert_result(shunt_post_recv(end.qp, &recv, NULL), -EOPNOTSUPP);
	assert_result(shunt_srq_create(end.pd, NULL, &srq), -EOPNOTSUPP);
	assert_error_names("native2");
	end_close(&end);
}

static void *list_and_open(void *path)
{
	for (size_t i = 0; i < test_count(40, 1000); i++) {
		struct shunt_device_list *list = list_of("shm,native", path);
		struct shunt_device *device = NULL;

		require(devices_of(list, "native") == 2);
		require(!shunt_device_open(list, "shm0", NULL, &device));
		shunt_device_list_destroy(list);
		require(!shunt_device_close(device));
	}
	return NULL;
}

static void threads_load_and_unload_at_once(void **state)
{
	char *path = strdup(built(MOCKS));
	struct shunt_device_list *held = NULL;
	pthread_t threads[4];

#ifdef __SANITIZE_THREAD__
	/* It cannot see the dynamic linker's lock, and would take each unloading for a race. */
	held = list_of("shm,native", path);
#endif
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_ok(pthread_create(&threads[i], NULL, list_and_open, path));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		assert_ok(pthread_join(threads[i], NULL));
	shunt_device_list_destroy(held);
	free(path);
}

#define symbol_of(library, name) ((__typeof__(&(name)))dlsym(library, #name))

/* Loads the copy by a relative path, and leaves that folder before it looks for plug-ins. */
static void use_library_copy(void)
{
	struct shunt_device *device = NULL;
	void *library;

	require(!chdir(scratch));
	library = dlopen("./copy.so", RTLD_NOW | RTLD_LOCAL);
	require(library && !chdir("/"));
	require(!symbol_of(library, shunt_device_open)(NULL, "shm0", NULL, &device));
	require(!symbol_of(library, shunt_device_close)(device));
	require(!dlclose(library));
}

static int open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static bool anything_mapped_from_scratch(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[2 * PATH_MAX];
	bool found = false;

	assert_present(maps);
	while (fgets(line, sizeof(line), maps))
		found |= strstr(line, strrchr(scratch, '/')) || strstr(line, "memfd:shunt");
	fclose(maps);
	return found;
}

static void loading_the_library_again_and_again_leaks_nothing(void **state)
{
	/* The C library keeps a little of its own, but not some for every round. */
	const size_t rounds = test_count(100, 1000), slack = 2 * TEST_KIB;
	char *home = getcwd(NULL, 0);
	size_t allocated;
	int descriptors;

	assert_present(home);
	assert_ok(mkdir(in_scratch("shunt"), 0700));
	copy_to_scratch("lib/libshunt.so", "copy.so", WHOLE);
	copy_to_scratch("lib/shunt/shunt-shm.so", "shunt/shunt-shm.so", WHOLE);
	for (int i = 0; i < 20; i++)
		use_library_copy();
	descriptors = open_descriptors();
	allocated = mallinfo2().uordblks;
	for (size_t i = 0; i < rounds; i++)
		use_library_copy();
	assert_in_range(mallinfo2().uordblks, 0, allocated + slack);
	assert_int_equal(open_descriptors(), descriptors);
	assert_false(anything_mapped_from_scratch());
	assert_ok(chdir(home));
	free(home);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_broken_plugin_is_skipped_with_its_reason_and_hides_no_other),
		scratch_test(files_that_are_no_plugins_are_skipped),
		scratch_test(a_file_cut_short_anywhere_gives_way_to_a_whole_one),
		scratch_test(devices_come_once_each_by_falling_priority),
		cmocka_unit_test(plugins_are_chosen_by_their_exact_names),
		cmocka_unit_test(attributes_take_the_place_of_the_environment),
		scratch_test(the_log_explains_each_choice),
		cmocka_unit_test(a_native_plugin_gets_settled_attributes_and_may_lack_calls),
		cmocka_unit_test(threads_load_and_unload_at_once),
		scratch_test(loading_the_library_again_and_again_leaks_nothing),
	};

	unsetenv("SHUNT_PLUGINS");
	unsetenv("SHUNT_PLUGIN_PATH");
	return run_selected_tests(tests, argc, argv);
}
