//! The cost model's constants. `tests/cost_model.rs` fits them to the log of a tuning run; these are an H100's.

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
    launch = 2830.0,
    pass = 1650.0,
    /// Starting and ending as a cluster.
    cluster = 1680.0,
    /// Memory's time for a byte that the launches before and after the kernel move, in bytes at its full speed.
    repacked = 0.917,
    joined = 0.514,

    /// The same for a byte that the kernel reads, for each run of a tile, and for each run of the tiles together.
    read = 0.991,
    read_run = 4.64,
    read_joint_run = 5.21,
    /// What a byte adds if several units ask for it, and if they are not neighbours.
    shared = 0.0947,
    shared_apart = 0.0906,
    /// The same for writing, and for each byte that a partial store leaves out of its sector.
    write = 1.02,
    write_run = 12.1,
    write_joint_run = 87.8,
    partial_write = 1.83,
    /// The share that persistent work-groups add to memory's time.
    drift = 0.0272,
    /// The tiles that the busiest unit gains because a launch is placed while the one before it runs.
    crowding = 0.679,
    /// From asking for data to having it, and what a saturated memory adds.
    latency = 76.8,
    loaded_latency = 224.0,
    /// What it adds that a slot is freed and filled by a whole cluster.
    cluster_latency = 538.0,

    /// A unit's port to the last cache, for a sector or a line.
    loaded_sector = 0.251,
    loaded_line = 0.525,
    stored_sector = 0.049,
    stored_line = 0.48,
    /// How much longer the last cache takes over the distinct requests of all units than a port does over one unit's.
    cache_sharing = 3.02,
    /// The copy engine: for a box, for a row of it, and what a row adds if it is outside the tensor or crosses a line.
    engine_box = 9.55,
    engine_row = 1.15,
    engine_fill = 7.91,
    engine_crossing = 1.46,
    /// What a row that is wholly outside costs the unit that has a tile at the edge, and so holds up the launch.
    engine_edge = 1.73,

    /// The multipliers' time, relative to the rate in the target's table.
    scalar_math = 1.62,
    fragment_math = 0.996,
    queue_math = 0.737,
    conversion = 1.34,

    /// Shared memory and the first cache, for each kind of turn.
    descriptor_turn = 0.823,
    read_turn = 0.271,
    copy_turn = 2.4,
    direct_turn = 0.433,
    staging_turn = 0.896,

    /// The instructions that a sub-group spends on a step and on a tile, whatever their size.
    step_instructions = 16.8,
    tile_instructions = 3.89,
    /// The instructions that each counted one stands for.
    matrix_instruction = 4.25,
    read_instruction = 3.96,
    async_copy = 0.545,
    narrow_copy = 0.672,
    register_copy = 1.96,
    direct_load = 0.721,
    direct_instruction = 0.412,
    result_operation = 0.294,
    join_instruction = 4.21,
    direct_store = 21.5,
    staged_store = 24.6,

    /// The share of a pipe's time that adds to a step's even when another pipe is busier, since they share power.
    beside_cache = 0.0894,
    beside_turn = 0.208,
    beside_issue = 0.0289,

    /// One sub-group's time for an instruction: when it multiplies, when it produces, and what many copies add to that.
    serial_instruction = 0.341,
    producer = 0.799,
    crowded_producer = 4.2,
    crowded_copier = 2.13,
    /// How long a copy keeps a sub-group from multiplying, where there are no producers.
    own_copy = 2.13,
    /// The least that a step takes: in a producer, in a sub-group that multiplies, and in the matrix queue with each slice.
    producer_step = 63.9,
    step = 319.0,
    queue_step = 135.0,
    queue_slice = 16.5,
    /// Setting up the barriers and roles of a work-group.
    role_start = 53.2,
    /// The share of the multipliers' time that one sub-group to a scheduler leaves idle.
    lone_wave = 0.156,
    /// The wait at a step's barrier, and the share of its turns that pass before the first product.
    barrier = 30.7,
    barrier_turn = 0.219,
    /// The wait for a slice of fragments.
    read_latency = 18.0,
    /// Passing one piece through the staging buffer, and what it adds if all threads meet there.
    piece = 93.7,
    shared_piece = 74.0,
    /// The share of memory's time for a tile's results that the work-group waits for.
    draining = 0.387,

    /// The powers with which times blend: those of a unit's work-groups, of a ring's two ends, and of units and memory.
    group_overlap = 2.45,
    ring_overlap = 9.37,
    memory_overlap = 4.58,
}
