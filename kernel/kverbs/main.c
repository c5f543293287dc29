// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Registers each port of Linux's own RDMA devices with the broker, and routes its calls. */
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/pci.h>

#include "kverbs.h"

static_assert(sizeof(struct shunt_kverbs_context_out) == 3648);
static_assert(sizeof(struct shunt_kverbs_bells) == 592);
static_assert(sizeof(struct shunt_kverbs_wc) == 24);
static_assert(sizeof(struct shunt_kverbs_send) == 40);
static_assert(sizeof(struct shunt_kverbs_qp_command) == 48);
static_assert(sizeof(struct shunt_kverbs_cq) <= RINGS_START);
static_assert(sizeof(struct shunt_kverbs_queue) <= RINGS_START);

/*
 * ib_reg_user_mr() passes no udata, which few drivers expect. For kernel QPs, mlx5 refuses atomics
 * and mlx4 ignores IB_SEND_INLINE.
 */
static const struct kverbs_driver safe_drivers[] = {
	{ .id = RDMA_DRIVER_RXE, .has_inline = true, .has_atomics = true },
	{ .id = RDMA_DRIVER_MLX5, .has_inline = true },
	{ .id = RDMA_DRIVER_MLX4, .has_atomics = true },
};

static int kverbs_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	switch (obj->kind) {
	case SHUNT_OBJECT_CONTEXT:
		return kverbs_context_create(obj);
	case SHUNT_OBJECT_PD:
		return kverbs_pd_create(obj);
	case SHUNT_OBJECT_CQ:
		return kverbs_cq_create(obj, in);
	case SHUNT_OBJECT_MR:
		return kverbs_mr_create(obj, in);
	default:
		return kverbs_queue_create(obj, in);
	}
}

static void kverbs_destroy(struct shunt_object *obj)
{
	switch (obj->kind) {
	case SHUNT_OBJECT_CONTEXT:
		return kverbs_context_destroy(obj->data);
	case SHUNT_OBJECT_PD:
		return kverbs_pd_destroy(obj->data);
	case SHUNT_OBJECT_CQ:
		return kverbs_cq_destroy(obj->data);
	case SHUNT_OBJECT_MR:
		return kverbs_mr_destroy(obj);
	default:
		return kverbs_queue_destroy(obj->data);
	}
}

static int kverbs_data_in(struct shunt_object *obj, const struct shunt_blob *in)
{
	return obj->kind == SHUNT_OBJECT_QP ? kverbs_qp_command(obj, in) : -EOPNOTSUPP;
}

/* It is too large for the stack, so it is built in the zeroed blob. */
static int describe_context(struct shunt_object *obj, struct shunt_blob *out)
{
	struct shunt_kverbs_context_out *described = (void *)out->data;
	struct kverbs_context *context = obj->data;

	described->bells = context->area;
	described->limits = context->limits;
	out->length = sizeof(*described);
	out->revision = SHUNT_KVERBS_REVISION;
	return kverbs_port_describe(obj, &described->port);
}

static int describe_mr(struct kverbs_mr *mr, struct shunt_blob *out)
{
	struct shunt_kverbs_mr_out keys = { .lkey = mr->mr->lkey, .rkey = mr->mr->rkey };

	return shunt_blob_put(out, &keys, sizeof(keys), SHUNT_KVERBS_REVISION);
}

static int kverbs_data_out(struct shunt_object *obj, struct shunt_blob *out)
{
	struct kverbs_queue *queue = obj->data;
	struct kverbs_cq *cq = obj->data;

	switch (obj->kind) {
	case SHUNT_OBJECT_CONTEXT:
		return describe_context(obj, out);
	case SHUNT_OBJECT_CQ:
		return shunt_blob_put(out, &cq->out, sizeof(cq->out), SHUNT_KVERBS_REVISION);
	case SHUNT_OBJECT_MR:
		return describe_mr(obj->data, out);
	case SHUNT_OBJECT_QP:
		kverbs_qp_look_for_failure(queue);
		fallthrough;
	case SHUNT_OBJECT_SRQ:
		return shunt_blob_put(out, &queue->out, sizeof(queue->out), SHUNT_KVERBS_REVISION);
	default:
		return -EOPNOTSUPP;
	}
}

static int kverbs_doorbell(struct shunt_object *obj, u32 value)
{
	if (obj->kind != SHUNT_OBJECT_CONTEXT || value)
		return -EINVAL;
	kverbs_poller_wake(obj->data);
	return 0;
}

static bool kverbs_visible(void *hca_data)
{
	struct kverbs_port *port = hca_data;

	return rdma_dev_access_netns(port->device, current->nsproxy->net_ns);
}

static const struct shunt_hca_ops kverbs_ops = {
	.api = SHUNT_DRIVER_API,
	.driver = SHUNT_KVERBS_DRIVER,
	.data_size = {
		[SHUNT_OBJECT_CONTEXT] = sizeof(struct kverbs_context),
		[SHUNT_OBJECT_PD] = sizeof(struct kverbs_pd),
		[SHUNT_OBJECT_CQ] = sizeof(struct kverbs_cq),
		[SHUNT_OBJECT_MR] = sizeof(struct kverbs_mr),
		[SHUNT_OBJECT_SRQ] = sizeof(struct kverbs_queue),
		[SHUNT_OBJECT_QP] = sizeof(struct kverbs_queue),
	},
	.create = kverbs_create,
	.destroy = kverbs_destroy,
	.ci_data_in = kverbs_data_in,
	.ci_data_out = kverbs_data_out,
	.doorbell = kverbs_doorbell,
	.visible = kverbs_visible,
};

static void pass_event_on(struct ib_event_handler *handler, struct ib_event *event)
{
	struct kverbs_port *port = container_of(handler, struct kverbs_port, events);
	enum shunt_abi_event_type type = SHUNT_ABI_EVENT_PORT_CHANGED;

	if (event->event == IB_EVENT_DEVICE_FATAL)
		type = SHUNT_ABI_EVENT_DEVICE_FATAL;
	else if (event->element.port_num != port->number)
		return;
	else if (event->event == IB_EVENT_PORT_ACTIVE)
		type = SHUNT_ABI_EVENT_PORT_UP;
	else if (event->event == IB_EVENT_PORT_ERR)
		type = SHUNT_ABI_EVENT_PORT_DOWN;
	shunt_hca_event(port->hca, type, 0);
}

static const struct kverbs_driver *find_driver(const struct ib_device *device)
{
	size_t i;

	for (i = 0; i < ARRAY_SIZE(safe_drivers); i++)
		if (safe_drivers[i].id == device->ops.driver_id)
			return &safe_drivers[i];
	return NULL;
}

static const char *why_unusable(const struct kverbs_port *port)
{
	const struct ib_device *device = port->device;

	switch (device->ops.driver_id) {
	case RDMA_DRIVER_IRDMA:
	case RDMA_DRIVER_MTHCA:
		return "its driver crashes if the kernel registers user memory";
	case RDMA_DRIVER_HNS:
		return "its driver would register kernel memory in place of the user's";
	default:
		break;
	}
	if (rdma_protocol_iwarp(device, port->number))
		return "iWARP cannot be connected by exchanging QP numbers";
	if (!port->driver)
		return "its driver is not known to be safe with kernel-registered user memory";
	if (!device->kverbs_provider || !device->ops.alloc_mr || !device->ops.reg_user_mr ||
	    !rdma_ib_or_roce(device, port->number))
		return "its port offers the kernel no InfiniBand or RoCE verbs";
	return NULL;
}

/* A sub-function lies below its PCI function. */
static const char *bus_id_of(const struct ib_device *device)
{
	const struct device *dev;

	for (dev = device->dev.parent; dev; dev = dev->parent)
		if (dev_is_pci(dev))
			return dev_name(dev);
	return NULL;
}

static int add_port(struct kverbs_port *port)
{
	char name[SHUNT_ABI_NAME_MAX];
	const struct shunt_hca_desc desc = {
		.ops = &kverbs_ops,
		.name = name,
		.bus_id = bus_id_of(port->device),
		.unusable = why_unusable(port),
		.hca_data = port,
	};

	/* As the ibverbs plug-in names it. */
	if (port->number == rdma_start_port(port->device))
		snprintf(name, sizeof(name), "%.31s", dev_name(&port->device->dev));
	else
		snprintf(name, sizeof(name), "%.27s:%hhu", dev_name(&port->device->dev),
			 (u8)port->number);
	if (!desc.unusable) {
		port->poller = kverbs_poller_start(name);
		if (IS_ERR(port->poller))
			return PTR_ERR(port->poller);
	}
	port->hca = shunt_hca_register(&desc);
	if (IS_ERR(port->hca)) {
		kverbs_poller_stop(port->poller);
		return PTR_ERR(port->hca);
	}
	INIT_IB_EVENT_HANDLER(&port->events, port->device, pass_event_on);
	ib_register_event_handler(&port->events);
	return 0;
}

static void remove_ports(struct kverbs_port *ports, u32 count)
{
	while (count--) {
		ib_unregister_event_handler(&ports[count].events);
		shunt_hca_unregister(ports[count].hca);
		kverbs_poller_stop(ports[count].poller);
	}
	kfree(ports);
}

static struct ib_client kverbs_client;

static int add_ports(struct ib_device *device)
{
	struct kverbs_port *ports = kcalloc(device->phys_port_cnt, sizeof(*ports), GFP_KERNEL);
	u32 i;

	if (!ports)
		return -ENOMEM;
	for (i = 0; i < device->phys_port_cnt; i++) {
		int err;

		ports[i].device = device;
		ports[i].number = rdma_start_port(device) + i;
		ports[i].driver = find_driver(device);
		err = add_port(&ports[i]);
		if (err) {
			remove_ports(ports, i);
			return err;
		}
	}
	ib_set_client_data(device, &kverbs_client, ports);
	return 0;
}

/* The RDMA core tells no one of a client's failure. */
static int add_device(struct ib_device *device)
{
	int err = add_ports(device);

	if (err)
		ibdev_warn(device, "shunt_kverbs cannot add it: error %d\n", err);
	return err;
}

static void remove_device(struct ib_device *device, void *ports)
{
	remove_ports(ports, device->phys_port_cnt);
}

static struct ib_client kverbs_client = {
	.name = KBUILD_MODNAME,
	.add = add_device,
	.remove = remove_device,
	.no_kverbs_req = true, /* so that those devices too are listed, with the reason */
};

static int __init kverbs_init(void)
{
	return ib_register_client(&kverbs_client);
}

static void __exit kverbs_exit(void)
{
	ib_unregister_client(&kverbs_client);
}

module_init(kverbs_init);
module_exit(kverbs_exit);

MODULE_DESCRIPTION("Puts Linux's InfiniBand and RoCE drivers behind Shunt's broker");
MODULE_ALIAS_SHUNT_DRIVER("kverbs");
MODULE_LICENSE("Dual MIT/GPL");
