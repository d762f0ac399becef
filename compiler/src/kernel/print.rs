//! The thread form as text, for dumps, snapshots and reports. Nothing reads it back.

use super::{
    Address, Buffer, Descriptor, Expr, ExprOp, Kernel, MmaInput, Node, Op, Operand, Permutation, Queue, ScalarType,
    Slot, Stmt, SyncOp, TileOp, Type,
};
use itertools::Itertools;
use std::collections::{HashMap, HashSet};
use std::fmt;

/// Spells the parts of one kernel, giving each thing a name of its own.
pub(crate) struct Printer<'k> {
    /// The kernel.
    pub kernel: &'k Kernel,
    params: Vec<String>,
    shared: Vec<String>,
    regs: Vec<String>,
    vars: Vec<String>,
}

/// How tightly an expression's outermost operator binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Binding {
    And,
    Comparison,
    /// Shifts and `^`, whose operands and whose uses always get parentheses, since languages disagree on them.
    Bits,
    Sum,
    Product,
    Atom,
}

/// Hands out names, numbering those that repeat and those that are empty.
#[derive(Default)]
struct Names {
    taken: HashSet<String>,
    counts: HashMap<String, u32>,
}

impl Names {
    fn fresh(&mut self, wish: &str) -> String {
        let count = self.counts.entry(wish.to_owned()).or_default();
        loop {
            *count += 1;
            let name = match (wish, *count) {
                ("", count) => format!("%{count}"),
                (_, 1) => wish.to_owned(),
                (_, count) => format!("{wish}'{count}"),
            };
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }
}

impl<'k> Printer<'k> {
    /// Names the kernel's arguments, buffers, registers and integers.
    pub fn new(kernel: &'k Kernel) -> Printer<'k> {
        let mut names = Names::default();
        Printer {
            kernel,
            params: kernel.params.iter().map(|param| names.fresh(&param.name)).collect(),
            shared: kernel.shared.iter().map(|buffer| names.fresh(&buffer.name)).collect(),
            regs: kernel.regs.iter().map(|reg| names.fresh(&reg.name)).collect(),
            vars: kernel.vars.iter().map(|var| names.fresh(var)).collect(),
        }
    }

    /// An expression, in infix form.
    pub fn expr(&self, expr: Expr) -> String {
        self.spell(expr).0
    }

    fn within(&self, expr: Expr, least: Binding) -> String {
        match self.spell(expr) {
            (text, binding) if binding < least || binding == Binding::Bits => format!("({text})"),
            (text, _) => text,
        }
    }

    fn spell(&self, expr: Expr) -> (String, Binding) {
        match self.kernel.exprs.node(expr) {
            Node::Const(value) => (value.to_string(), Binding::Atom),
            Node::Param(param) => (self.params[*param].clone(), Binding::Atom),
            Node::ThreadId => ("thread".to_owned(), Binding::Atom),
            Node::WaveId => ("wave".to_owned(), Binding::Atom),
            Node::BlockId => ("block".to_owned(), Binding::Atom),
            Node::Var(var) => (self.vars[*var].clone(), Binding::Atom),
            Node::Sum(terms) => (self.terms(terms), if terms.len() == 1 { Binding::Product } else { Binding::Sum }),
            Node::Offset(varying, constant) => {
                let sign = if *constant < 0 { '-' } else { '+' };
                (format!("{} {sign} {}", self.within(*varying, Binding::Sum), constant.unsigned_abs()), Binding::Sum)
            }
            Node::Binary(op, a, b) => self.binary(*op, *a, *b),
            Node::Select(condition, then, otherwise) => {
                (format!("select({})", self.exprs(&[*condition, *then, *otherwise])), Binding::Atom)
            }
        }
    }

    fn terms(&self, terms: &[(Expr, i64)]) -> String {
        let spelled = terms.iter().enumerate().map(|(position, &(term, factor))| {
            let sign = match (position, factor < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            let term = self.within(term, Binding::Product);
            match factor.unsigned_abs() {
                1 => format!("{sign}{term}"),
                factor => format!("{sign}{term}*{factor}"),
            }
        });
        spelled.collect()
    }

    fn binary(&self, op: ExprOp, a: Expr, b: Expr) -> (String, Binding) {
        use Binding::*;
        let (symbol, binding, left, right) = match op {
            ExprOp::Min => return (format!("min({})", self.exprs(&[a, b])), Atom),
            ExprOp::Max => return (format!("max({})", self.exprs(&[a, b])), Atom),
            ExprOp::Mul => ("*", Product, Product, Atom),
            ExprOp::Div => ("/", Product, Product, Atom),
            ExprOp::Mod => ("%", Product, Product, Atom),
            ExprOp::Xor => (" ^ ", Bits, Product, Product),
            ExprOp::And => (" & ", And, And, And),
            ExprOp::Less => (" < ", Comparison, Sum, Sum),
            ExprOp::Equal => (" == ", Comparison, Sum, Sum),
        };
        (format!("{}{symbol}{}", self.within(a, left), self.within(b, right)), binding)
    }

    /// Expressions with commas between them.
    pub fn exprs(&self, exprs: &[Expr]) -> String {
        exprs.iter().map(|expr| self.expr(*expr)).join(", ")
    }

    /// A buffer's name.
    pub fn buffer(&self, buffer: Buffer) -> &str {
        match buffer {
            Buffer::Global(param) => &self.params[param],
            Buffer::Shared(shared) => &self.shared[shared],
        }
    }

    /// `buffer[offset]`.
    pub fn address(&self, address: Address) -> String {
        format!("{}[{}]", self.buffer(address.buffer), self.expr(address.offset))
    }

    /// Slots, with each run of neighbours as a range.
    pub fn slots(&self, slots: &[Slot]) -> String {
        let runs = slots.chunk_by(|a, b| a.reg == b.reg && a.index + 1 == b.index).map(|run| {
            let (name, first) = (&self.regs[run[0].reg], run[0].index);
            match run.len() as u32 {
                1 if self.kernel.regs[run[0].reg].len == 1 => name.clone(),
                1 => format!("{name}[{first}]"),
                len => format!("{name}[{first}..{}]", first + len),
            }
        });
        runs.format(", ").to_string()
    }

    /// An operand.
    pub fn operand(&self, operand: Operand) -> String {
        match operand {
            Operand::Slot(slot) => self.slots(&[slot]),
            Operand::Const(ty, bits) => constant(ty.scalar, bits),
            Operand::Expr(_, expr) => self.expr(expr),
            Operand::Param(_, param) => self.params[param].clone(),
        }
    }

    /// Operands, with each run of neighbouring slots as a range.
    pub fn operands(&self, operands: &[Operand]) -> String {
        match operands.iter().map(|operand| operand_slot(*operand)).collect::<Option<Vec<_>>>() {
            Some(slots) => self.slots(&slots),
            None => operands.iter().map(|operand| self.operand(*operand)).join(", "),
        }
    }

    /// ` if mask`, unless the mask always holds.
    pub fn mask(&self, mask: Expr) -> String {
        self.unless_constant(" if ", mask, 1)
    }

    fn unless_constant(&self, prefix: &str, expr: Expr, usual: i64) -> String {
        if self.kernel.exprs.value(expr) == Some(usual) {
            String::new()
        } else {
            format!("{prefix}{}", self.expr(expr))
        }
    }

    /// One statement, without the statements inside it.
    pub fn statement(&self, stmt: &Stmt) -> String {
        let transpose = |transposed: bool| if transposed { " transposed" } else { "" };
        match stmt {
            Stmt::Let { var, value } => format!("let {} = {}", self.vars[*var], self.operand(*value)),
            Stmt::For { var, start, end, step, unroll, .. } => {
                let (start, end) = (self.within(*start, Binding::Sum), self.within(*end, Binding::Sum));
                let unroll = if *unroll > 1 { format!(" unroll {unroll}") } else { String::new() };
                format!("for {} in {start}..{end}{}{unroll}", self.vars[*var], self.unless_constant(" step ", *step, 1))
            }
            Stmt::If { condition, .. } => format!("if {}", self.expr(*condition)),
            Stmt::Elect(_) => "elect".to_owned(),
            Stmt::Roles(_) => "roles".to_owned(),
            Stmt::Assign { to, op, args } => format!("{} = {}", self.slots(&[*to]), self.operation(*to, *op, args)),
            Stmt::Load { to, from, mask, apart, .. } => {
                let ty = to.first().map(|slot| format!(".{}", self.kernel.regs[slot.reg].ty)).unwrap_or_default();
                let verb = if *apart { "load_apart" } else { "load" };
                format!("{} = {verb}{ty} {}{}", self.slots(to), self.address(*from), self.mask(*mask))
            }
            Stmt::Store { values, to, mask, .. } => {
                format!("store {} = {}{}", self.address(*to), self.operands(values), self.mask(*mask))
            }
            Stmt::LoadLanes { to, from, count } => {
                format!("{} = load {} lanes of {}", self.slots(&[*to]), self.expr(*count), self.address(*from))
            }
            Stmt::StoreLanes { value, to, count } => {
                format!("store {} = {} lanes of {}", self.address(*to), self.expr(*count), self.operand(*value))
            }
            Stmt::StorePastCaches { value, to } => {
                format!("store {} = {} past the caches", self.address(*to), self.operand(*value))
            }
            Stmt::Prefetch { at, cache } => format!("prefetch {} to L{cache}", self.address(*at)),
            Stmt::AtomicAdd { value, to, mask } => {
                format!("atomic {} += {}{}", self.address(*to), self.operand(*value), self.mask(*mask))
            }
            Stmt::Shuffle { to, value, lane } => {
                format!("{} = shuffle({}, {})", self.slots(&[*to]), self.operand(*value), self.expr(*lane))
            }
            Stmt::Mma { atom, acc, a, b, overwrites } => {
                let sign = if *overwrites { "=" } else { "+=" };
                format!("{} {sign} {}({}; {})", self.slots(acc), self.kernel.atoms[*atom], self.input(a), self.input(b))
            }
            Stmt::LoadMatrices { to, row, transposed } => {
                format!("{} = load_matrices {}{}", self.slots(to), self.address(*row), transpose(*transposed))
            }
            Stmt::StoreMatrices { values, row, transposed } => {
                format!("store_matrices {} = {}{}", self.address(*row), self.operands(values), transpose(*transposed))
            }
            Stmt::CopyAsync { from, to, bytes, mask } => {
                format!("copy_async.{bytes} {} <- {}{}", self.address(*to), self.address(*from), self.mask(*mask))
            }
            Stmt::CopyWave { from, to, mask } => {
                format!("copy_wave {} <- {}{}", self.address(*to), self.address(*from), self.mask(*mask))
            }
            Stmt::LoadTransposed { to, piece, element } => {
                format!("{} = load_transposed.{element} {}", self.slots(to), self.address(*piece))
            }
            Stmt::KeepOrder => "keep_order".to_owned(),
            Stmt::TensorLoad { map, origin, to, barrier, multicast } => {
                let (to, barrier, map) = (self.address(*to), self.address(*barrier), &self.params[*map]);
                let multicast = if *multicast == 0 { String::new() } else { format!(" multicast {multicast}") };
                format!("tensor_load {to} <- {map}({}) on {barrier}{multicast}", self.exprs(origin))
            }
            Stmt::TensorStore { map, origin, from, adds } => {
                let sign = if *adds { "+=" } else { "<-" };
                format!("tensor_store {}({}) {sign} {}", self.params[*map], self.exprs(origin), self.address(*from))
            }
            Stmt::PrefetchMap(map) => format!("prefetch_map {}", self.params[*map]),
            Stmt::Sync(op) => self.sync(op),
            Stmt::Tiles(op) => self.tiles(*op),
        }
    }

    fn tiles(&self, op: TileOp) -> String {
        match op {
            TileOp::Acquire => "acquire tiles".to_owned(),
            TileOp::Release => "release tiles".to_owned(),
            TileOp::Zero { tile } => format!("tile{tile} = 0"),
            TileOp::Load { tile, from, stride, streams } => {
                format!("tile{tile} = {} {} by {stride}", if streams { "stream" } else { "load" }, self.address(from))
            }
            TileOp::Store { tile, to, stride } => format!("store {} by {stride} = tile{tile}", self.address(to)),
            TileOp::Multiply { sums, a, b, operands: [x, y] } => format!("tile{sums} += dot_{x}_{y}(tile{a}, tile{b})"),
        }
    }

    fn operation(&self, to: Slot, op: Op, args: &[Operand]) -> String {
        if let (Op::Move, [only]) = (op, args) {
            return self.operand(*only);
        }
        let name = match op {
            Op::Compare(comparison) => snake_case(&format!("{comparison:?}")),
            Op::Widen(half) => format!("widen_{half:?}").to_lowercase(),
            Op::Narrow(half) => format!("narrow_{half:?}").to_lowercase(),
            Op::Pair(op, half) => format!("{op:?}_{half:?}x2").to_lowercase(),
            Op::Lane(lane) => format!("lane_{lane}"),
            Op::Permute(Permutation::Zip(part)) => format!("zip_{part}"),
            Op::Permute(Permutation::Unzip(part)) => format!("unzip_{part}"),
            Op::Permute(Permutation::Exchange { block, part }) => format!("exchange{block}_{part}"),
            Op::Permute(other) => snake_case(&format!("{other:?}")),
            Op::Dot([a, b]) => format!("dot_{a}_{b}"),
            Op::Extract(part) => format!("extract_{part}"),
            other => snake_case(&format!("{other:?}")),
        };
        format!("{name}.{}({})", self.kernel.regs[to.reg].ty, args.iter().map(|arg| self.operand(*arg)).format(", "))
    }

    fn input(&self, input: &MmaInput) -> String {
        match input {
            MmaInput::Regs(operands) => self.operands(operands),
            MmaInput::Shared(descriptor) => {
                let (leading, stride) = (descriptor.leading_bytes(), descriptor.stride_bytes());
                let (start, swizzle) = (self.address(descriptor.start), descriptor.swizzle_bytes());
                let transposed = if descriptor.transposed { " transposed" } else { "" };
                format!("{start} leading {leading} stride {stride} swizzle {swizzle}{transposed}")
            }
        }
    }

    fn sync(&self, op: &SyncOp) -> String {
        let of = |regs: &[Slot]| if regs.is_empty() { String::new() } else { format!(" for {}", self.slots(regs)) };
        match op {
            SyncOp::NamedBarrier { id, threads } => format!("named_barrier {} of {threads}", self.expr(*id)),
            SyncOp::PassBarrier { id, threads } => format!("pass_barrier {} of {threads}", self.expr(*id)),
            SyncOp::InitBarrier { at, count } => format!("init_barrier {} count {count}", self.address(*at)),
            SyncOp::Arrive { at, peer } => {
                let peer = peer.map(|peer| format!(" of peer {}", self.expr(peer))).unwrap_or_default();
                format!("arrive {}{peer}", self.address(*at))
            }
            SyncOp::ArriveExpect { at, bytes } => format!("arrive {} expect {bytes}", self.address(*at)),
            SyncOp::ArriveAfterCopies { at } => format!("arrive {} after copies", self.address(*at)),
            SyncOp::Wait { at, parity } => format!("wait {} parity {}", self.address(*at), self.expr(*parity)),
            SyncOp::Commit(queue) => format!("commit {queue}"),
            SyncOp::WaitGroups { queue, pending, regs } => format!("wait {queue} pending {pending}{}", of(regs)),
            SyncOp::MmaFence { regs } => format!("mma_fence{}", of(regs)),
            SyncOp::Barrier
            | SyncOp::WaveBarrier
            | SyncOp::ClusterBarrier
            | SyncOp::FenceBarrierInit
            | SyncOp::ProxyFence
            | SyncOp::AwaitPreviousLaunch
            | SyncOp::AllowNextLaunch => snake_case(&format!("{op:?}")),
        }
    }

    fn body(&self, f: &mut fmt::Formatter<'_>, body: &[Stmt], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for stmt in body {
            let blocks = match stmt {
                Stmt::Roles(roles) => Vec::from_iter(roles.iter().map(|role| {
                    let registers = role.registers.map(|count| format!(" registers {count}")).unwrap_or_default();
                    (format!("role {} threads {:?}{registers}", role.name, role.threads), &role.body)
                })),
                Stmt::If { then, otherwise, .. } if !otherwise.is_empty() => {
                    vec![(self.statement(stmt), then), ("else".to_owned(), otherwise)]
                }
                _ => stmt.bodies().into_iter().take(1).map(|inner| (self.statement(stmt), inner)).collect(),
            };
            if blocks.is_empty() {
                self.statement(stmt).lines().try_for_each(|line| writeln!(f, "{indent}{line}"))?;
            }
            for (head, inner) in blocks {
                writeln!(f, "{indent}{head} {{")?;
                self.body(f, inner, depth + 1)?;
                writeln!(f, "{indent}}}")?;
            }
        }
        Ok(())
    }
}

fn operand_slot(operand: Operand) -> Option<Slot> {
    if let Operand::Slot(slot) = operand { Some(slot) } else { None }
}

fn constant(scalar: ScalarType, bits: u64) -> String {
    let unused = 64 - 8 * scalar.bytes();
    match scalar {
        ScalarType::Bool => (bits & 1 == 1).to_string(),
        ScalarType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        ScalarType::F64 => format!("{:?}", f64::from_bits(bits)),
        ScalarType::I8 | ScalarType::I16 | ScalarType::I32 | ScalarType::I64 => {
            ((bits << unused) as i64 >> unused).to_string()
        }
    }
}

fn snake_case(camel: &str) -> String {
    let marked = camel.char_indices().flat_map(|(position, letter)| {
        [(position > 0 && letter.is_uppercase()).then_some('_'), Some(letter.to_ascii_lowercase())]
    });
    marked.flatten().collect()
}

impl Descriptor {
    /// The leading offset in bytes.
    pub fn leading_bytes(&self) -> u32 {
        (self.bits >> 16 & 0x3fff) as u32 * 16
    }

    /// The stride offset in bytes.
    pub fn stride_bytes(&self) -> u32 {
        (self.bits >> 32 & 0x3fff) as u32 * 16
    }

    /// The span of the swizzle in bytes, or 0.
    pub fn swizzle_bytes(&self) -> u32 {
        [0, 128, 64, 32][(self.bits >> 62) as usize]
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scalar = format!("{:?}", self.scalar).to_lowercase();
        if self.lanes == 1 { f.write_str(&scalar) } else { write!(f, "{scalar}x{}", self.lanes) }
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&snake_case(&format!("{self:?}")))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let printer = Printer::new(self);
        write!(f, "kernel {}({}) threads {}", self.name, printer.params.join(", "), self.threads)?;
        if self.cluster > 1 {
            write!(f, " cluster {}", self.cluster)?;
        }
        writeln!(f, " {{")?;
        for (name, buffer) in printer.shared.iter().zip(&self.shared) {
            writeln!(f, "  shared {name}: {} bytes at {}", buffer.bytes, buffer.offset)?;
        }
        for (name, reg) in printer.regs.iter().zip(&self.regs).filter(|(_, reg)| !reg.name.is_empty()) {
            writeln!(f, "  reg {name}: {}[{}]", reg.ty, reg.len)?;
        }
        printer.body(f, &self.body, 1)?;
        writeln!(f, "}}")
    }
}
