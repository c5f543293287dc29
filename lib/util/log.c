// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Log messages, and each thread's error text. */
#include "util/log.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/settings.h"
#include "util/shortage.h"

#define STRINGIFY(x) #x
#define VERSION_TEXT(major, minor, patch) STRINGIFY(major) "." STRINGIFY(minor) "." STRINGIFY(patch)

static const char *const level_names[] = { "off", "error", "warn", "info", "debug", NULL };

static __thread char error_text[ERROR_TEXT_BYTES];

/* Guards the handler and its argument as a pair, and is never held across a call to it. */
static pthread_mutex_t handler_lock = PTHREAD_MUTEX_INITIALIZER;
static shunt_log_fn log_handler;
static void *log_handler_arg;
static int log_level = SHUNT_LOG_WARN;
static bool level_set_by_call;

static void reset_lock_in_child(void)
{
	pthread_mutex_init(&handler_lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock_in_child);
}

const char *shunt_version(void)
{
	return VERSION_TEXT(SHUNT_VERSION_MAJOR, SHUNT_VERSION_MINOR, SHUNT_VERSION_PATCH);
}

const char *shunt_last_error(void)
{
	return error_text;
}

void shunt_log_set(enum shunt_log_level level, shunt_log_fn handler, void *arg)
{
	pthread_mutex_lock(&handler_lock);
	log_handler = handler;
	log_handler_arg = arg;
	WRITE_ONCE(log_level, level);
	WRITE_ONCE(level_set_by_call, true);
	pthread_mutex_unlock(&handler_lock);
}

int log_configure(void)
{
	int level;

	if (READ_ONCE(level_set_by_call))
		return 0;
	level = setting_choice("SHUNT_LOG", level_names, SHUNT_LOG_WARN);
	if (level < 0)
		return level;
	WRITE_ONCE(log_level, level);
	return 0;
}

void log_message(enum shunt_log_level level, const char *format, ...)
{
	char message[2 * ERROR_TEXT_BYTES];
	shunt_log_fn handler;
	va_list args;
	void *arg;

	if ((int)level > READ_ONCE(log_level) || level > SHUNT_LOG_DEBUG)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);

	pthread_mutex_lock(&handler_lock);
	handler = log_handler;
	arg = log_handler_arg;
	pthread_mutex_unlock(&handler_lock);
	if (handler)
		handler(arg, level, message);
	else
		dprintf(STDERR_FILENO, "shunt[%d] %s: %s\n", getpid(), level_names[level], message);
}

static void add_shortage(int error, char *text, size_t size)
{
	size_t used = strlen(text);
	char advice[128];

	if (!shortage_is_explained(text) && shortage_explain(error, advice, sizeof(advice)))
		snprintf(text + used, size - used, "; %s", advice);
}

int error_set(int error, const char *format, ...)
{
	char text[ERROR_TEXT_BYTES];
	va_list args;

	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	add_shortage(error, text, sizeof(text));
	memcpy(error_text, text, strlen(text) + 1);
	log_debug("%s", text);
	return error;
}

char *error_copy(void)
{
	char *copy = strdup(error_text);

	if (!copy)
		log_warn("no memory to keep this error's text: %s", error_text);
	return copy;
}

const char *error_describe(int error)
{
	static __thread char text[192];
	char meaning[128];

	if (error == -EMFILE && shortage_explain(error, text, sizeof(text)))
		return text;
	snprintf(text, sizeof(text), "%s", strerror_r(-error, meaning, sizeof(meaning)));
	add_shortage(error, text, sizeof(text));
	return text;
}
