//! The cost model's constants. `tools/cost_model` fits them to `bench/timings.txt`; these are an H100's.

macro_rules! weights {
    ($($(#[$doc:meta])* $name:ident = $value:literal,)*) => {
        /// What each count of a [`Profile`](super::Profile) costs. Times are in cycles.
        #[derive(Clone, Debug)]
        pub struct Weights {
            $($(#[$doc])* pub(super) $name: f64,)*
        }

        impl Weights {
            /// Those in use.
            pub const FITTED: Weights = Weights { $($name: $value,)* };

            /// Each weight, with its name.
            pub fn each(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name),)*]
            }
        }
    };
}

weights! {
    /// From one launch to the next when they do nothing, for the kernel and for each launch around it.
    launch = 2180.0,
    pass = 1560.0,
    /// Starting and ending as a cluster.
    cluster = 1940.0,
    /// Memory's time for a byte that the launches before and after the kernel move, in bytes at its full speed.
    repacked = 0.962,
    joined = 0.616,

    /// The same for a byte that the kernel reads, for each run of a tile, and for each run of the tiles together.
    read = 1.01,
    read_run = 4.55,
    read_joint_run = 7.76,
    /// What a run adds where it is decoded, and the share of a last round's idle units that memory then loses.
    decoded_run = 5.0,
    last_round = 0.023,
    /// What a byte adds if several units ask for it, and if they are not neighbours.
    shared = 0.0461,
    shared_apart = 0.0477,
    /// The same for writing, and for each byte that a partial store leaves out of its sector.
    write = 0.938,
    write_run = 20.8,
    write_joint_run = 68.3,
    partial_write = 1.47,
    /// The share that persistent work-groups add to memory's time.
    drift = 0.0258,
    /// The share that memory loses to a thin matrix product of many steps, which loads nothing while it multiplies.
    unpipelined = 0.05,
    /// The share that it loses to a thin product whose long operand TMA loads, in rows no longer than a swizzle.
    thin_tma = 0.03,
    /// From asking for data to having it, and what a saturated memory adds.
    latency = 626.0,
    loaded_latency = 158.0,
    /// What it adds that a slot is freed and filled by a whole cluster.
    cluster_latency = 473.0,

    /// A unit's port to the last cache, for a sector or a line.
    loaded_sector = 0.085,
    loaded_line = 0.162,
    stored_sector = 0.0292,
    stored_line = 0.286,
    /// How much longer the last cache takes over the distinct requests of all units than a port does over one unit's.
    cache_sharing = 8.26,
    /// TMA: for a box, for a row of it, and what a row adds if it is outside the tensor or crosses a line.
    tma_box = 7.47,
    tma_row = 1.44,
    tma_fill = 8.23,
    tma_crossing = 1.72,
    /// What a row that is wholly outside costs the unit that has a tile at the edge, and so holds up the launch.
    tma_edge = 0.947,

    /// The multipliers' time, relative to the rate in the target's table.
    scalar_math = 1.44,
    fragment_math = 0.961,
    async_math = 0.632,
    conversion = 1.06,

    /// Shared memory and the first cache, for each kind of wavefront, which is one cycle of the banks.
    descriptor_wavefront = 0.903,
    read_wavefront = 0.367,
    copy_wavefront = 1.81,
    direct_wavefront = 0.815,
    staging_wavefront = 1.39,

    /// The instructions that a sub-group spends on a step and on a tile, whatever their size.
    step_instructions = 12.7,
    tile_instructions = 3.57,
    /// The instructions that each counted one stands for.
    matrix_instruction = 5.01,
    read_instruction = 5.31,
    async_copy = 0.584,
    narrow_copy = 3.74,
    register_copy = 2.83,
    widening = 1.54,
    direct_load = 0.977,
    direct_instruction = 0.528,
    decode_instruction = 0.24,
    result_operation = 0.301,
    join_instruction = 4.79,
    direct_store = 23.9,
    staged_store = 19.4,

    /// What each cycle of a pipe adds to a step even when another pipe is busier, since they share power.
    beside_cache = 1.32,
    beside_wavefront = 0.141,
    beside_issue = 0.057,

    /// One sub-group's time for an instruction: when it multiplies, when it produces, and what many copies add to that.
    serial_instruction = 0.423,
    producer = 2.93,
    crowded_producer = 0.497,
    crowded_copier = 1.47,
    /// How long a copy keeps a sub-group from multiplying, where there are no producers.
    own_copy = 2.76,
    /// The least that a step takes: in a producer, in a sub-group that multiplies, and in an asynchronous product with each slice.
    producer_step = 49.4,
    step = 254.0,
    async_step = 205.0,
    async_slice = 7.43,
    /// What a norm adds to the step of an asynchronous product, in reading the slot before it can be freed.
    async_norm = 200.0,
    /// What one sub-group's time gains from each instruction that decodes, and from each slice that is decoded.
    serial_decode = 4.64,
    decoded_slice = 23.8,
    /// What each instruction that decodes takes from the multipliers, and what each decoded slice takes from a scheduler.
    async_decode = 0.713,
    fragment_decode = 0.28,
    decoded_issue = 7.79,
    /// What such an instruction adds where a scheduler has no other sub-group, and what each sub-group's step adds.
    lone_decode = 1.59,
    decoded_step = 45.4,
    /// A producer's time for a tile of scales.
    lesser_tile = 17.8,
    /// From the end of a queue's products until a thread that promotes them can issue more, apart from its additions,
    /// and what each step adds for starting with an empty queue.
    drain = 200.0,
    restart = 80.0,
    /// Setting up the barriers and roles of a work-group.
    role_start = 22.2,
    /// The share of the multipliers' time that one sub-group to a scheduler leaves idle.
    lone_wave = 0.214,
    /// The wait at a step's barrier, and the share of its wavefronts that pass before the first product.
    barrier = 16.6,
    barrier_wavefront = 0.398,
    /// The fence before a slot is freed, also beside an asynchronous product.
    fence = 130.0,
    async_fence = 13.4,
    /// The wait for a slice of fragments.
    read_latency = 12.2,
    /// Passing one subtile through the staging buffer, and what it adds if all threads meet there.
    subtile = 150.0,
    shared_subtile = 151.0,
    /// A thread's wait for each of its loads of tensors that are as large as the result.
    epilogue_load = 140.0,
    /// The share of memory's time for a tile's results that the work-group waits for.
    draining = 0.263,

    /// The powers with which times blend: those of a unit's work-groups, also if they decode, of a ring's two ends, and of units and memory.
    group_overlap = 2.29,
    decoding_overlap = 4.25,
    ring_overlap = 10.0,
    memory_overlap = 3.63,
}
