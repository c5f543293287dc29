// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The registry of HCAs, and their removal from under open contexts. */
#include <linux/capability.h>
#include <linux/export.h>
#include <linux/kmod.h>
#include <linux/slab.h>

#include "broker.h"

static DEFINE_MUTEX(hcas_lock);
static DEFINE_XARRAY(hcas);
static u32 last_id;

/* The driver's name becomes part of a path in user space. */
static bool is_plain_name(const char *name)
{
	size_t length = name ? strlen(name) : 0;

	return length && length < SHUNT_ABI_NAME_MAX &&
	       strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_") == length;
}

static int check_desc(const struct shunt_hca_desc *desc)
{
	const struct shunt_hca_ops *ops = desc->ops;

	if (ops->api != SHUNT_DRIVER_API) {
		pr_err("shunt: a driver was built for API %u, but the broker has %u: rebuild it\n",
		       ops->api, SHUNT_DRIVER_API);
		return -EPROTO;
	}
	if (!is_plain_name(ops->driver) || !desc->name ||
	    strlen(desc->name) >= SHUNT_ABI_NAME_MAX || !ops->create || !ops->destroy ||
	    (desc->flags & ~SHUNT_HCA_ROOT_ONLY)) {
		pr_err("shunt: an HCA needs short, plain names, create, destroy and known flags\n");
		return -EINVAL;
	}
	return 0;
}

struct shunt_hca *shunt_hca_register(const struct shunt_hca_desc *desc)
{
	struct shunt_hca *hca;
	int err = check_desc(desc);

	if (err)
		return ERR_PTR(err);
	hca = kzalloc(sizeof(*hca), GFP_KERNEL);
	if (!hca)
		return ERR_PTR(-ENOMEM);
	hca->ops = desc->ops;
	hca->data = desc->hca_data;
	hca->info.flags = desc->flags;
	strscpy(hca->info.name, desc->name, sizeof(hca->info.name));
	strscpy(hca->info.driver, desc->ops->driver, sizeof(hca->info.driver));
	strscpy(hca->info.bus_id, desc->bus_id ?: "", sizeof(hca->info.bus_id));
	strscpy(hca->info.unusable, desc->unusable ?: "", sizeof(hca->info.unusable));
	spin_lock_init(&hca->files_lock);
	INIT_LIST_HEAD(&hca->files);

	mutex_lock(&hcas_lock);
	hca->info.id = ++last_id;
	err = xa_insert(&hcas, hca->info.id, hca, GFP_KERNEL);
	mutex_unlock(&hcas_lock);
	if (err) {
		kfree(hca);
		return ERR_PTR(err);
	}
	return hca;
}
EXPORT_SYMBOL_GPL(shunt_hca_register);

/* A listed file is still open, because closing it takes it off the list first. */
static struct broker_file *get_first_file(struct shunt_hca *hca)
{
	struct broker_file *file;

	spin_lock_irq(&hca->files_lock);
	file = list_first_entry_or_null(&hca->files, struct broker_file, hca_node);
	if (file)
		kref_get(&file->ref);
	spin_unlock_irq(&hca->files_lock);
	return file;
}

void shunt_hca_unregister(struct shunt_hca *hca)
{
	struct broker_file *file;

	mutex_lock(&hcas_lock);
	xa_erase(&hcas, hca->info.id);
	mutex_unlock(&hcas_lock);

	while ((file = get_first_file(hca))) {
		broker_file_end(file, true);
		broker_file_put(file);
	}
	kfree(hca);
}
EXPORT_SYMBOL_GPL(shunt_hca_unregister);

static bool is_visible(struct shunt_hca *hca)
{
	return !hca->ops->visible || hca->ops->visible(hca->data);
}

int broker_hca_next(struct shunt_abi_hca *info)
{
	struct shunt_hca *hca;
	unsigned long id;
	int err = -ENOENT;

	mutex_lock(&hcas_lock);
	xa_for_each(&hcas, id, hca) {
		if (id >= info->id && is_visible(hca)) {
			*info = hca->info;
			err = 0;
			break;
		}
	}
	mutex_unlock(&hcas_lock);
	return err;
}

static bool has_hca(const char *driver)
{
	struct shunt_hca *hca;
	unsigned long id;

	mutex_lock(&hcas_lock);
	xa_for_each(&hcas, id, hca) {
		if (!strcmp(hca->info.driver, driver))
			break;
	}
	mutex_unlock(&hcas_lock);
	return hca;
}

/*
 * The alias's prefix keeps users from loading any module that has not asked for it. Every listing
 * of devices comes here, so one lock for all would let a user's requests hold up the others.
 */
int broker_load_driver(struct broker_user *user, const char *driver)
{
	if (!is_plain_name(driver))
		return -EINVAL;
	if (mutex_lock_killable(&user->load_lock))
		return -EINTR;
	if (!has_hca(driver))
		request_module("shunt-driver-%s", driver);
	mutex_unlock(&user->load_lock);
	return 0;
}

static int check_access(struct broker_file *file, struct shunt_hca *hca, u32 id)
{
	if (!hca || !is_visible(hca))
		return broker_refuse(file, -ENODEV, "there is no HCA %u: list them again", id);
	if (hca->info.unusable[0])
		return broker_refuse(file, -EOPNOTSUPP, "%s", hca->info.unusable);
	if ((hca->info.flags & SHUNT_HCA_ROOT_ONLY) && !capable(CAP_SYS_RAWIO))
		return broker_refuse(file, -EACCES, "%s is for root only: it needs CAP_SYS_RAWIO",
				     hca->info.name);
	return 0;
}

int broker_hca_attach(struct broker_file *file, u32 id)
{
	struct shunt_hca *hca;
	int err;

	if (file->hca)
		return broker_refuse(file, -EEXIST, "this file has a context: open another");

	mutex_lock(&hcas_lock);
	hca = xa_load(&hcas, id);
	err = check_access(file, hca, id);
	if (!err) {
		file->hca = hca;
		spin_lock_irq(&hca->files_lock);
		list_add_tail(&file->hca_node, &hca->files);
		spin_unlock_irq(&hca->files_lock);
	}
	mutex_unlock(&hcas_lock);
	return err;
}

void broker_hca_detach(struct broker_file *file)
{
	struct shunt_hca *hca = file->hca;

	file->hca = NULL;
	spin_lock_irq(&hca->files_lock);
	list_del(&file->hca_node);
	spin_unlock_irq(&hca->files_lock);
}
