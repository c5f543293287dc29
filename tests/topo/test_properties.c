// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What holds for every machine, on seeded random ones. */
#include "topo/machine.h"

static struct machine *machine;
static struct shunt_topo *topo;

#define for_each_part(it, of_kind)                                                           \
	for (struct part * (it) = machine->parts; (it) < machine->parts + machine->nr_parts; \
	     (it)++)                                                                         \
		if ((it)->kind == (of_kind))

static void grow(uint64_t seed)
{
	struct part *places[MAX_PARTS];
	int nr_places = 0, nr_steps = test_random(&seed) % 60;

	machine = machine_begin(1 + test_random(&seed) % 4);
	places[nr_places++] = add_host_bridge(0);
	while (nr_steps--) {
		struct part *place = places[test_random(&seed) % nr_places], *part;
		int choice = test_random(&seed) % 16;

		if (choice < 2) {
			int socket = test_random(&seed) % (machine->nr_sockets + 1);

			places[nr_places++] =
				add_host_bridge(machine->nr_sockets > 1 ? socket - 1 : 0);
			continue;
		}
		part = choice < 4 ? add_switch(place) :
		       choice < 8 ? add_gpu(place) :
		       choice < 9 ? add_ethernet(place) :
				    add_nic(place);
		/* So that bus ids follow neither the tree nor the file. */
		part->bus_id[3] = '0' + test_random(&seed) % 8;
		part->is_down = test_random(&seed) % 12 == 0;
		if (choice < 4)
			places[nr_places++] = part;
		else if (choice == 15)
			add_function(part, 1);
	}
}

/* The lowest part above both. */
static const struct part *meeting(const struct part *a, const struct part *b)
{
	for (; a; a = a->parent)
		for (const struct part *above = b; above; above = above->parent)
			if (above == a)
				return a;
	return NULL;
}

static void check_membership(void)
{
	unsigned int sizes[MAX_PARTS] = {}, nr_nics = 0;
	const struct shunt_topo_group *group;

	for_each_part(nic, PART_NIC) {
		const struct shunt_topo_nic *info = nic_of(topo, nic);

		nr_nics++;
		assert_true(info->why[0]);
		if (info->group < 0)
			continue;
		sizes[info->group]++;
		group = shunt_topo_group_get(topo, info->group);
		assert_present(group);
		assert_string_equal(group->fabric, nic->is_infiniband ? "InfiniBand" : "Ethernet");
	}
	/* Each was found, and there are no more: so each is listed once. */
	assert_null(shunt_topo_nic_get(topo, nr_nics));
	assert_int_equal(!!shunt_topo_group_get(topo, 0), !!nr_nics);
	for (int i = 0; (group = shunt_topo_group_get(topo, i)); i++) {
		assert_true(sizes[i]);
		assert_int_equal(group->nr_nics, sizes[i]);
	}
}

/* Returns where the GPU meets its NICs, all of which are as near as any in use. */
static const struct part *check_served(const struct part *gpu)
{
	const struct shunt_topo_gpu *info = gpu_of(topo, gpu);
	const struct part *home = NULL;

	assert_true(info->why[0]);
	assert_int_equal(info->group >= 0, !!shunt_topo_group_get(topo, 0));
	for_each_part(nic, PART_NIC) {
		if (nic_of(topo, nic)->group != info->group)
			continue;
		home = home ?: meeting(gpu, nic);
		assert_ptr_equal(meeting(gpu, nic), home);
	}
	for_each_part(nic, PART_NIC)
		if (nic_of(topo, nic)->group >= 0)
			assert_ptr_equal(meeting(meeting(gpu, nic), home), meeting(gpu, nic));
	return home;
}

static void check_balance(void)
{
	const struct part *homes[MAX_PARTS] = {}, *group_homes[MAX_PARTS] = {};

	/* A group belongs where the nearest of its GPUs meets it. */
	for_each_part(gpu, PART_GPU) {
		const struct part *home = homes[gpu - machine->parts] = check_served(gpu);
		int group = gpu_of(topo, gpu)->group;

		if (home && (!group_homes[group] || meeting(home, group_homes[group]) != home))
			group_homes[group] = home;
	}
	for (int a = 0; shunt_topo_group_get(topo, a); a++)
		for (int b = 0; group_homes[a] && shunt_topo_group_get(topo, b); b++)
			if (group_homes[a] == group_homes[b])
				assert_true(shunt_topo_group_get(topo, a)->nr_nics <=
					    shunt_topo_group_get(topo, b)->nr_nics + 1);
	/* No GPU would relieve its group by moving to another that is as near. */
	for_each_part(gpu, PART_GPU) {
		const struct shunt_topo_group *own =
			shunt_topo_group_get(topo, gpu_of(topo, gpu)->group);

		for_each_part(nic, PART_NIC) {
			const struct shunt_topo_group *other =
				shunt_topo_group_get(topo, nic_of(topo, nic)->group);

			if (own && other && meeting(gpu, nic) == homes[gpu - machine->parts])
				assert_true(own->nr_gpus <= other->nr_gpus + 1);
		}
	}
}

static void groups_are_whole_near_and_even(void **state)
{
	for (uint64_t seed = 1; seed <= test_count(150, 5000); seed++) {
		grow(seed);
		topo = machine_topo();
		check_membership();
		check_balance();
	}
}

static void the_order_of_the_input_changes_nothing(void **state)
{
	for (uint64_t seed = 1; seed <= test_count(40, 500); seed++) {
		char *texts[SHUNT_TOPO_SVG + 1];

		grow(seed);
		topo = machine_topo();
		for (int format = 0; format <= SHUNT_TOPO_SVG; format++)
			texts[format] = strdup(topo_text(topo, format));
		machine->shuffle = seed;
		topo = machine_topo();
		for (int format = 0; format <= SHUNT_TOPO_SVG; format++) {
			assert_string_equal(topo_text(topo, format), texts[format]);
			free(texts[format]);
		}
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(groups_are_whole_near_and_even),
		cmocka_unit_test(the_order_of_the_input_changes_nothing),
	};

	return run_selected_tests(tests, argc, argv);
}
