// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * An HCA driver for QEMU's edu PCI device, as a pattern to copy.
 *
 * It hands its plug-in the register page and a DMA buffer, and turns the interrupt into an event.
 * It takes no part in a transfer.
 *
 * Whoever maps these registers can aim the DMA engine at any memory, so the HCA is for root only.
 * A real device must confine its own DMA to what each context registered before it drops that flag.
 */
#include <linux/interrupt.h>
#include <linux/iopoll.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <shunt/driver.h>

#include "edu_abi.h"

#define EDU_VENDOR 0x1234
#define EDU_DEVICE 0x11e8
/* A transfer takes a tenth of a second. */
#define EDU_DRAIN_US (5 * USEC_PER_SEC)

/* QEMU's default. A kernel without CONFIG_ZONE_DMA needs 32, and so a device with that dma_mask. */
static unsigned int dma_bits = 28;
module_param(dma_bits, uint, 0444);
MODULE_PARM_DESC(dma_bits, "Bits of an address that the device's dma_mask option lets through");

struct edu {
	struct pci_dev *pci;
	void __iomem *registers;
	struct shunt_hca *hca;

	/* There is one DMA engine, so one context and one CQ at a time. */
	spinlock_t lock;
	struct shunt_object *context;
	struct shunt_object *cq;
};

static irqreturn_t edu_interrupt(int irq, void *data)
{
	struct edu *edu = data;
	u32 status = readl(edu->registers + EDU_IRQ_STATUS);

	if (!status)
		return IRQ_NONE;
	writel(status, edu->registers + EDU_IRQ_ACK);
	spin_lock(&edu->lock);
	if (edu->cq)
		shunt_cq_event(edu->cq);
	spin_unlock(&edu->lock);
	return IRQ_HANDLED;
}

static int edu_claim(struct edu *edu, struct shunt_object **slot, struct shunt_object *obj)
{
	bool taken;

	spin_lock_irq(&edu->lock);
	taken = *slot;
	if (!taken)
		*slot = obj;
	spin_unlock_irq(&edu->lock);
	return taken ? shunt_refuse(obj, -EBUSY, "it serves one context and one CQ at a time") : 0;
}

static void edu_vacate(struct edu *edu, struct shunt_object **slot)
{
	spin_lock_irq(&edu->lock);
	*slot = NULL;
	spin_unlock_irq(&edu->lock);
}

/* The broker releases both mappings, whether this fails or the context ends. */
static int edu_create_context(struct edu *edu, struct shunt_object *obj)
{
	struct edu_context_out *out = obj->data;
	dma_addr_t dma;
	void *buffer;
	int err;

	/* First, so that it is revoked first: while the registers answer, the buffer is real. */
	err = shunt_map_mmio(obj, pci_resource_start(edu->pci, 0), PAGE_SIZE, 0, &out->registers);
	if (!err)
		err = shunt_map_dma(obj, &edu->pci->dev, PAGE_SIZE, 0, &buffer, &dma, &out->buffer);
	if (!err)
		err = edu_claim(edu, &edu->context, obj);
	if (err)
		return err;
	out->buffer_dma = dma;
	out->page_size = PAGE_SIZE;
	pci_set_master(edu->pci);
	return 0;
}

/* The registers are revoked by now. The buffer is freed next, so the device must be done with it.
 */
static void edu_destroy_context(struct edu *edu)
{
	u32 command;

	if (readl_poll_timeout(edu->registers + EDU_DMA_COMMAND, command,
			       !(command & EDU_DMA_RUNNING), USEC_PER_MSEC, EDU_DRAIN_US))
		dev_warn(&edu->pci->dev, "a transfer did not end, and is cut off\n");
	pci_clear_master(edu->pci);
	edu_vacate(edu, &edu->context);
}

static int edu_create(struct shunt_object *obj, const struct shunt_blob *in)
{
	struct edu *edu = obj->hca_data;

	if (obj->kind == SHUNT_OBJECT_CONTEXT)
		return edu_create_context(edu, obj);
	if (obj->kind == SHUNT_OBJECT_CQ)
		return edu_claim(edu, &edu->cq, obj);
	return -EOPNOTSUPP;
}

static void edu_destroy(struct shunt_object *obj)
{
	struct edu *edu = obj->hca_data;

	if (obj->kind == SHUNT_OBJECT_CONTEXT)
		edu_destroy_context(edu);
	else
		edu_vacate(edu, &edu->cq);
}

static int edu_data_out(struct shunt_object *obj, struct shunt_blob *out)
{
	if (obj->kind != SHUNT_OBJECT_CONTEXT)
		return -EOPNOTSUPP;
	return shunt_blob_put(out, obj->data, sizeof(struct edu_context_out), EDU_REVISION);
}

static const struct shunt_hca_ops edu_ops = {
	.api = SHUNT_DRIVER_API,
	.driver = EDU_DRIVER,
	.data_size = { [SHUNT_OBJECT_CONTEXT] = sizeof(struct edu_context_out) },
	.create = edu_create,
	.destroy = edu_destroy,
	.ci_data_out = edu_data_out,
};

static int edu_register(struct edu *edu)
{
	char name[SHUNT_ABI_NAME_MAX];
	const struct shunt_hca_desc desc = {
		.ops = &edu_ops,
		.name = name,
		.bus_id = pci_name(edu->pci),
		.flags = SHUNT_HCA_ROOT_ONLY,
		.hca_data = edu,
	};

	snprintf(name, sizeof(name), "edu_p%us%u", edu->pci->bus->number,
		 PCI_SLOT(edu->pci->devfn));
	edu->hca = shunt_hca_register(&desc);
	return PTR_ERR_OR_ZERO(edu->hca);
}

static int edu_probe(struct pci_dev *pci, const struct pci_device_id *id)
{
	struct edu *edu = devm_kzalloc(&pci->dev, sizeof(*edu), GFP_KERNEL);
	int err;

	if (!edu)
		return -ENOMEM;
	edu->pci = pci;
	spin_lock_init(&edu->lock);
	pci_set_drvdata(pci, edu);

	err = dma_set_mask_and_coherent(&pci->dev, DMA_BIT_MASK(min(dma_bits, 32U)));
	if (!err)
		err = pcim_enable_device(pci);
	if (err)
		return err;
	edu->registers = devm_ioremap_resource(&pci->dev, &pci->resource[0]);
	if (IS_ERR(edu->registers))
		return PTR_ERR(edu->registers);
	err = devm_request_irq(&pci->dev, pci->irq, edu_interrupt, IRQF_SHARED, KBUILD_MODNAME,
			       edu);
	return err ?: edu_register(edu);
}

/* Processes may still have the device open: the broker ends their contexts before it returns. */
static void edu_remove(struct pci_dev *pci)
{
	struct edu *edu = pci_get_drvdata(pci);

	shunt_hca_unregister(edu->hca);
}

static const struct pci_device_id edu_ids[] = { { PCI_DEVICE(EDU_VENDOR, EDU_DEVICE) }, {} };
MODULE_DEVICE_TABLE(pci, edu_ids);

static struct pci_driver edu_driver = {
	.name = KBUILD_MODNAME,
	.id_table = edu_ids,
	.probe = edu_probe,
	.remove = edu_remove,
};
module_pci_driver(edu_driver);

MODULE_DESCRIPTION("An example HCA driver for Shunt, on QEMU's edu device");
MODULE_LICENSE("Dual MIT/GPL");
