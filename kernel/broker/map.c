// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Memory that drivers offer for mmap, and its revocation.
 *
 * Page table entries are made only by the fault handler, under map->lock. Filling them in mmap
 * itself would race with revocation, which cannot find a VMA until mmap has returned.
 */
#include <linux/dma-mapping.h>
#include <linux/export.h>
#include <linux/highmem.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "broker.h"
#include "compat.h"

/* An offset is a map's id above 32 bits of position, so a map holds at most 4 GiB. */
#define MAP_SHIFT 32
#define MAP_PAGE_BITS (MAP_SHIFT - PAGE_SHIFT)
#define MAP_IDS XA_LIMIT(1, (1 << 30) - 1)
#define MAP_FLAGS (SHUNT_MAP_READ_ONLY | SHUNT_MAP_WRITE_COMBINE | SHUNT_MAP_KEEP_CONTENTS)

enum backing {
	BACKING_PAGES,
	BACKING_DMA,
	BACKING_MMIO
};

struct broker_map {
	struct kref ref; /* the object's, and one for each VMA */
	struct broker_user *user; /* pays until the last of those goes, since a VMA keeps pages */
	struct list_head node;
	enum backing backing;
	u32 id;
	u32 flags;
	size_t count;

	struct mutex lock; /* guards revoked and stand_ins */
	bool revoked;
	struct xarray stand_ins; /* private pages that serve faults after revocation */

	struct page **pages; /* each referenced until its stand-in comes, or the last VMA goes */
	void *vmalloc_area;
	unsigned long pfn; /* DMA and MMIO */
	struct device *dma_device;
	dma_addr_t dma;
};

static size_t map_size(const struct broker_map *map)
{
	return map->count << PAGE_SHIFT;
}

static void map_release(struct kref *ref)
{
	struct broker_map *map = container_of(ref, struct broker_map, ref);
	struct page *page;
	unsigned long i;

	xa_for_each(&map->stand_ins, i, page)
		put_page(page);
	xa_destroy(&map->stand_ins);
	for (i = 0; map->pages && i < map->count; i++)
		if (map->pages[i])
			put_page(map->pages[i]);
	kvfree(map->pages);
	broker_uncharge(map->user, QUOTA_QUEUE_BYTES, map_size(map));
	broker_user_put(map->user);
	kfree(map);
}

static struct broker_map *map_new(struct shunt_object *obj, enum backing backing, size_t size,
				  u32 flags)
{
	struct broker_file *file = to_broker_object(obj)->file;
	struct broker_map *map;
	int err;

	if (!size || !PAGE_ALIGNED(size) || size > BIT_ULL(MAP_SHIFT) || (flags & ~MAP_FLAGS))
		return ERR_PTR(shunt_refuse(obj, -EINVAL, "cannot map %zu bytes with flags %#x",
					    size, flags));
	map = kzalloc(sizeof(*map), GFP_KERNEL_ACCOUNT);
	if (!map)
		return ERR_PTR(-ENOMEM);
	/* MMIO too: once revoked, it turns into pages. */
	err = broker_charge(file, QUOTA_QUEUE_BYTES, size);
	if (err) {
		kfree(map);
		return ERR_PTR(err);
	}
	kref_init(&map->ref);
	map->user = broker_user_hold(file->user);
	mutex_init(&map->lock);
	xa_init_flags(&map->stand_ins, XA_FLAGS_ACCOUNT);
	map->backing = backing;
	map->flags = flags;
	map->count = size >> PAGE_SHIFT;
	return map;
}

/* The map is revoked, or was never published. */
static void map_free(struct broker_map *map)
{
	vfree(map->vmalloc_area);
	if (map->dma_device)
		dma_free_pages(map->dma_device, map_size(map), pfn_to_page(map->pfn), map->dma,
			       DMA_BIDIRECTIONAL);
	kref_put(&map->ref, map_release);
}

/* Gives the map its offset; frees it instead if that, or what came before (@err), failed. */
static int map_publish(struct shunt_object *pub, struct broker_map *map, int err, u64 *offset)
{
	struct broker_object *obj = to_broker_object(pub);
	struct broker_file *file = obj->file;

	if (!err)
		err = xa_alloc_cyclic(&file->maps, &map->id, map, MAP_IDS, &file->next_map,
				      GFP_KERNEL);
	if (err < 0) {
		map_free(map);
		return err;
	}
	list_add_tail(&map->node, &obj->maps);
	*offset = (u64)map->id << MAP_SHIFT;
	return 0;
}

static int hold_pages(struct broker_map *map, struct page **pages)
{
	size_t i;

	map->pages = kvmalloc_array(map->count, sizeof(*map->pages), GFP_KERNEL_ACCOUNT);
	if (!map->pages)
		return -ENOMEM;
	for (i = 0; i < map->count; i++) {
		map->pages[i] =
			pages ? pages[i] : vmalloc_to_page(map->vmalloc_area + i * PAGE_SIZE);
		get_page(map->pages[i]);
	}
	return 0;
}

int shunt_map_pages(struct shunt_object *obj, struct page **pages, size_t count, u32 flags,
		    u64 *offset)
{
	struct broker_map *map = map_new(obj, BACKING_PAGES, array_size(count, PAGE_SIZE), flags);

	if (IS_ERR(map))
		return PTR_ERR(map);
	return map_publish(obj, map, hold_pages(map, pages), offset);
}
EXPORT_SYMBOL_GPL(shunt_map_pages);

int shunt_map_alloc(struct shunt_object *obj, size_t size, u32 flags, void **cpu, u64 *offset)
{
	struct broker_map *map = map_new(obj, BACKING_PAGES, size, flags);
	int err;

	if (IS_ERR(map))
		return PTR_ERR(map);
	map->vmalloc_area = __vmalloc(size, GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN);
	err = map_publish(obj, map, map->vmalloc_area ? hold_pages(map, NULL) : -ENOMEM, offset);
	if (!err)
		*cpu = map->vmalloc_area;
	return err;
}
EXPORT_SYMBOL_GPL(shunt_map_alloc);

static int alloc_dma(struct shunt_object *obj, struct broker_map *map, struct device *dev)
{
	struct page *page = dma_alloc_pages(dev, map_size(map), &map->dma, DMA_BIDIRECTIONAL,
					    GFP_KERNEL | __GFP_NOWARN);

	if (!page)
		return shunt_refuse(obj, -ENOMEM, "no %zu contiguous bytes of DMA memory are free",
				    map_size(map));
	map->dma_device = dev;
	map->pfn = page_to_pfn(page);
	if (dma_need_sync(dev, map->dma))
		return shunt_refuse(obj, -EOPNOTSUPP, "%s is not cache-coherent", dev_name(dev));
	memset(page_address(page), 0, map_size(map));
	return 0;
}

int shunt_map_dma(struct shunt_object *obj, struct device *dev, size_t size, u32 flags, void **cpu,
		  dma_addr_t *dma, u64 *offset)
{
	struct broker_map *map = map_new(obj, BACKING_DMA, size, flags);
	int err;

	if (IS_ERR(map))
		return PTR_ERR(map);
	err = map_publish(obj, map, alloc_dma(obj, map, dev), offset);
	if (err)
		return err;
	*cpu = page_address(pfn_to_page(map->pfn));
	*dma = map->dma;
	return 0;
}
EXPORT_SYMBOL_GPL(shunt_map_dma);

int shunt_map_mmio(struct shunt_object *obj, phys_addr_t start, size_t size, u32 flags, u64 *offset)
{
	struct broker_map *map = map_new(obj, BACKING_MMIO, size, flags);

	if (IS_ERR(map))
		return PTR_ERR(map);
	map->pfn = PHYS_PFN(start);
	return map_publish(obj, map, PAGE_ALIGNED(start) ? 0 : -EINVAL, offset);
}
EXPORT_SYMBOL_GPL(shunt_map_mmio);

void broker_maps_revoke(struct broker_object *obj)
{
	struct broker_file *file = obj->file;
	struct broker_map *map;

	list_for_each_entry(map, &obj->maps, node) {
		if (map->revoked)
			continue;
		xa_erase(&file->maps, map->id);
		mutex_lock(&map->lock);
		map->revoked = true;
		unmap_mapping_range(&file->mapping, (loff_t)map->id << MAP_SHIFT, map_size(map), 1);
		mutex_unlock(&map->lock);
	}
}

void broker_maps_free(struct broker_object *obj)
{
	struct broker_map *map, *next;

	list_for_each_entry_safe(map, next, &obj->maps, node)
		map_free(map);
}

static struct page *stand_in(struct broker_map *map, unsigned long index)
{
	struct page *page = xa_load(&map->stand_ins, index);

	if (page)
		return page;
	page = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
	if (!page)
		return NULL;
	if (map->pages && (map->flags & SHUNT_MAP_KEEP_CONTENTS))
		copy_highpage(page, map->pages[index]);
	if (xa_insert(&map->stand_ins, index, page, GFP_KERNEL)) {
		put_page(page);
		return NULL;
	}
	/* The user is charged for only one of the two. */
	if (map->pages) {
		put_page(map->pages[index]);
		map->pages[index] = NULL;
	}
	return page;
}

static vm_fault_t insert_live(struct broker_map *map, struct vm_fault *vmf, unsigned long index)
{
	pgprot_t prot = vmf->vma->vm_page_prot;

	if (map->backing == BACKING_PAGES) {
		int err = vm_insert_page(vmf->vma, vmf->address, map->pages[index]);

		/* EBUSY: another thread's fault came first. */
		return !err || err == -EBUSY ? VM_FAULT_NOPAGE : vmf_error(err);
	}
	if (map->backing == BACKING_MMIO)
		prot = pgprot_decrypted(map->flags & SHUNT_MAP_WRITE_COMBINE ?
						pgprot_writecombine(prot) :
						pgprot_noncached(prot));
	return vmf_insert_pfn_prot(vmf->vma, vmf->address, map->pfn + index, prot);
}

static vm_fault_t map_fault(struct vm_fault *vmf)
{
	struct broker_map *map = vmf->vma->vm_private_data;
	unsigned long index = vmf->pgoff - ((unsigned long)map->id << MAP_PAGE_BITS);
	vm_fault_t result = VM_FAULT_OOM;
	struct page *page;

	if (index >= map->count)
		return VM_FAULT_SIGBUS;

	mutex_lock(&map->lock);
	if (!map->revoked) {
		result = insert_live(map, vmf, index);
	} else {
		page = stand_in(map, index);
		if (page) {
			get_page(page);
			vmf->page = page;
			result = 0;
		}
	}
	mutex_unlock(&map->lock);
	return result;
}

static void map_vma_open(struct vm_area_struct *vma)
{
	struct broker_map *map = vma->vm_private_data;

	kref_get(&map->ref);
}

static void map_vma_close(struct vm_area_struct *vma)
{
	struct broker_map *map = vma->vm_private_data;

	kref_put(&map->ref, map_release);
}

static const struct vm_operations_struct map_vm_ops = {
	.open = map_vma_open,
	.close = map_vma_close,
	.fault = map_fault,
};

static int check_vma(const struct broker_map *map, const struct vm_area_struct *vma)
{
	if (vma->vm_pgoff != (unsigned long)map->id << MAP_PAGE_BITS ||
	    vma->vm_end - vma->vm_start != map_size(map) || !(vma->vm_flags & VM_SHARED))
		return -EINVAL;
	if ((map->flags & SHUNT_MAP_READ_ONLY) && (vma->vm_flags & VM_WRITE))
		return -EACCES;
	return 0;
}

int broker_mmap(struct broker_file *file, struct vm_area_struct *vma)
{
	/* Device memory cannot be pinned, so nothing holds it past revocation. */
	unsigned long kind = VM_PFNMAP | VM_IO;
	struct broker_map *map;
	int err;

	xa_lock(&file->maps);
	map = xa_load(&file->maps, vma->vm_pgoff >> MAP_PAGE_BITS);
	err = map ? check_vma(map, vma) : -ENXIO;
	if (!err)
		kref_get(&map->ref);
	xa_unlock(&file->maps);
	if (err)
		return err;

	if (map->backing == BACKING_PAGES)
		kind = VM_MIXEDMAP;
	shunt_vma_change_flags(vma, kind | VM_DONTCOPY | VM_DONTEXPAND | VM_DONTDUMP,
			       map->flags & SHUNT_MAP_READ_ONLY ? VM_MAYWRITE : 0);
	vma->vm_private_data = map;
	vma->vm_ops = &map_vm_ops;
	return 0;
}
