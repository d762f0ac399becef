//! Compiles a kernel to a state machine, `fn(frame, resume) -> run`.
//!
//! The machine code does arithmetic and control flow, and touches nothing but the thread's frame, which holds every
//! register and integer. When it needs anything else it returns the number of a *run* of [`Site`]s, which the
//! scheduler carries out before it resumes the code. Neighbouring effects share a run and cost no code at all, which
//! keeps long unrolled kernels quick to compile.

mod arithmetic;
mod effects;
mod integers;

use super::atom::AtomTables;
use super::effect::{AccumulatorId, Effect, Site, Word, fixed};
use crate::kernel::{Expr, Kernel, Node, Operand, Role, ScalarType, Slot, Stmt, VarId};
use crate::range::Range;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, AbiParam, Block, InstBuilder, JumpTableData, MemFlagsData, Value, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::sync::Mutex;

type Entry = unsafe extern "C" fn(frame: *mut u64, resume: u32) -> u32;

/// What the code returns when the thread has ended.
const EXIT: u32 = u32::MAX;

/// A compiled kernel.
pub struct Program {
    pub kernel: Kernel,
    pub sites: Vec<Site>,
    pub atoms: Vec<AtomTables>,
    pub accumulators: usize,
    pub frame_words: usize,
    runs: Vec<std::ops::Range<usize>>,
    entry: Entry,
    /// Owns the memory of `entry`.
    module: Mutex<Option<JITModule>>,
}

impl Program {
    /// Compiles a verified kernel in thread form.
    pub fn compile(kernel: Kernel) -> Result<Program, Box<dyn Error>> {
        // The code runs briefly, so the time to compile it is what counts.
        let flags = [("opt_level", "none"), ("regalloc_algorithm", "single_pass"), ("enable_verifier", "false")];
        let mut module = JITModule::new(JITBuilder::with_flags(&flags, default_libcall_names())?);
        let mut context = module.make_context();
        context.func.signature.params = vec![AbiParam::new(types::I64), AbiParam::new(types::I32)];
        context.func.signature.returns = vec![AbiParam::new(types::I32)];
        let function = module.declare_anonymous_function(&context.func.signature)?;

        let mut scratch = FunctionBuilderContext::new();
        let mut translator = Translator::new(&kernel, FunctionBuilder::new(&mut context.func, &mut scratch));
        translator.function();
        let Translator { code, sites, runs, accumulators, frame_words, .. } = translator;
        code.finalize(module.target_config());
        let (atoms, accumulators) = (kernel.atoms.iter().map(AtomTables::new).collect(), accumulators.len());

        module.define_function(function, &mut context)?;
        module.finalize_definitions()?;
        // SAFETY: the function was declared with this signature, in the host's calling convention.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(function)) };
        Ok(Program { kernel, sites, atoms, accumulators, frame_words, runs, entry, module: Mutex::new(Some(module)) })
    }

    /// Runs a thread from `resume`, which starts at 0, to its next sites; `None` once it has ended.
    pub fn advance(&self, frame: &mut [u64], resume: &mut u32) -> Option<std::ops::Range<usize>> {
        assert_eq!(frame.len(), self.frame_words);
        // SAFETY: the code reads and writes only the first `frame_words` words of the frame, and cannot trap.
        let run = unsafe { (self.entry)(frame.as_mut_ptr(), *resume) };
        *resume = run.saturating_add(1);
        self.runs.get(run as usize).cloned()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if let Some(module) = self.module.get_mut().ok().and_then(Option::take) {
            // SAFETY: `entry` is called only through `&self`.
            unsafe { module.free_memory() }
        }
    }
}

struct Translator<'a> {
    kernel: &'a Kernel,
    code: FunctionBuilder<'a>,
    frame: Value,
    frame_words: usize,
    first_var: Word,
    /// The first word of each register.
    regs: Vec<Word>,
    /// What the compiler took each `Let` to lie in.
    var_ranges: HashMap<VarId, Range>,
    /// The word of each expression that has been computed anywhere.
    expr_words: HashMap<Expr, Word>,
    /// The expressions whose words are filled on every path to here, with the depth of the list that filled each.
    available: HashMap<Expr, u32>,
    depth: u32,
    /// The words whose values this basic block already has.
    loaded: HashMap<Word, Value>,
    /// The number of the statement being translated.
    statement: u32,
    statements_seen: u32,
    sites: Vec<Site>,
    runs: Vec<std::ops::Range<usize>>,
    resume_points: Vec<Block>,
    /// The registers of the sites that are in no run yet. Code that shares none may go ahead of them.
    deferred: HashSet<Slot>,
    /// The distinct accumulators of the asynchronous matrix instructions.
    accumulators: Vec<Vec<Slot>>,
    accumulators_of: HashMap<Slot, Vec<AccumulatorId>>,
    /// The accumulators whose use has been announced since the last thing that could change their state.
    touched: HashSet<AccumulatorId>,
}

impl<'a> Translator<'a> {
    fn new(kernel: &'a Kernel, mut code: FunctionBuilder<'a>) -> Translator<'a> {
        let entry = code.create_block();
        code.append_block_params_for_function_params(entry);
        code.switch_to_block(entry);
        let first_var = fixed::PARAMS + kernel.params.len();
        let mut frame_words = first_var + kernel.vars.len();
        let regs = Vec::from_iter(kernel.regs.iter().map(|reg| {
            frame_words += reg.len as usize;
            frame_words - reg.len as usize
        }));
        let var_ranges = kernel.exprs.ranges().filter_map(|(node, range)| match node {
            Node::Var(var) => Some((*var, range)),
            _ => None,
        });
        let (accumulators, accumulators_of) = effects::asynchronous_accumulators(kernel);
        Translator {
            kernel,
            frame: code.block_params(entry)[0],
            code,
            frame_words,
            first_var,
            regs,
            var_ranges: var_ranges.collect(),
            expr_words: HashMap::new(),
            available: HashMap::new(),
            depth: 0,
            loaded: HashMap::new(),
            statement: 0,
            statements_seen: 0,
            sites: Vec::new(),
            runs: Vec::new(),
            resume_points: Vec::new(),
            deferred: HashSet::new(),
            accumulators,
            accumulators_of,
            touched: HashSet::new(),
        }
    }

    fn function(&mut self) {
        let entry = self.code.current_block().expect("translation starts in the entry block");
        let [dispatch, exit] = [(); 2].map(|()| self.code.create_block());
        self.code.ins().jump(dispatch, &[]);
        self.resume_point();
        self.body(&self.kernel.body);
        self.code.ins().jump(exit, &[]);
        self.enter(exit);
        self.stop(EXIT);

        self.enter(dispatch);
        let dfg = &mut self.code.func.dfg;
        let targets: Vec<_> = self.resume_points.iter().map(|block| dfg.block_call(*block, &[])).collect();
        let table = JumpTableData::new(dfg.block_call(exit, &[]), &targets);
        let (table, resume) = (self.code.create_jump_table(table), self.code.block_params(entry)[1]);
        self.code.ins().br_table(resume, table);
        self.code.seal_all_blocks();
    }

    fn enter(&mut self, block: Block) {
        self.code.switch_to_block(block);
        self.loaded.clear();
    }

    fn resume_point(&mut self) {
        let block = self.code.create_block();
        self.resume_points.push(block);
        self.enter(block);
    }

    fn stop(&mut self, run: u32) {
        let run = self.code.ins().iconst(types::I32, i64::from(run));
        self.code.ins().return_(&[run]);
    }

    fn defer(&mut self, effect: Effect) {
        self.sites.push(Site { statement: self.statement, effect });
    }

    /// Hands the deferred sites to the scheduler.
    fn flush(&mut self) {
        let start = self.runs.last().map_or(0, |run| run.end);
        if start < self.sites.len() {
            self.stop(self.runs.len() as u32);
            self.runs.push(start..self.sites.len());
            self.resume_point();
        }
        self.deferred.clear();
    }

    fn load(&mut self, ty: ir::Type, word: Word) -> Value {
        let (code, frame) = (&mut self.code, self.frame);
        *self.loaded.entry(word).or_insert_with(|| code.ins().load(ty, MemFlagsData::trusted(), frame, word as i32 * 8))
    }

    fn store(&mut self, word: Word, value: Value) {
        self.code.ins().store(MemFlagsData::trusted(), value, self.frame, word as i32 * 8);
        self.loaded.insert(word, value);
    }

    fn word(&self, slot: Slot) -> Word {
        self.regs[slot.reg] + slot.index as usize
    }

    fn body(&mut self, body: &[Stmt]) {
        self.touched.clear();
        self.depth += 1;
        for stmt in body {
            self.statement = self.statements_seen;
            self.statements_seen += 1;
            self.translate(stmt);
        }
        self.flush();
        self.available.retain(|_, depth| *depth < self.depth);
        self.depth -= 1;
        self.touched.clear();
    }

    fn bind(&mut self, var: VarId, value: Operand) {
        self.make_ready(&[value]);
        let (scalar, word) = (self.kernel.type_of(value).scalar, self.first_var + var);
        let narrow = self.operand(value);
        let wide = self.convert(narrow, scalar, ScalarType::I64, true);
        self.store(word, wide);
        if let Some(&assumed) = self.var_ranges.get(&var)
            && !matches!(value, Operand::Expr(_, expr) if self.kernel.exprs.range(expr) == assumed)
        {
            self.defer(Effect::Assume(word.into(), assumed));
        }
    }

    fn repeat(&mut self, var: VarId, [start, end, step]: [Expr; 3], body: &[Stmt]) {
        let counter = self.first_var + var;
        self.assume_at_least(step, 1);
        let [start, end, step] = [start, end, step].map(|bound| self.input(bound));
        self.flush();
        let first = self.read(start);
        self.store(counter, first);
        let [test, inside, after] = [(); 3].map(|()| self.code.create_block());
        self.code.ins().jump(test, &[]);

        self.enter(test);
        let (current, end) = (self.load(types::I64, counter), self.read(end));
        let more = self.code.ins().icmp(IntCC::SignedLessThan, current, end);
        self.code.ins().brif(more, inside, &[], after, &[]);

        self.enter(inside);
        self.body(body);
        let (current, step) = (self.load(types::I64, counter), self.read(step));
        let next = self.code.ins().iadd(current, step);
        self.store(counter, next);
        self.code.ins().jump(test, &[]);
        self.enter(after);
    }

    /// Runs `then` where `condition` holds, and else what `otherwise` writes.
    fn branch(&mut self, condition: impl FnOnce(&mut Self) -> Value, then: &[Stmt], otherwise: impl FnOnce(&mut Self)) {
        self.flush();
        let condition = condition(self);
        let [taken, not_taken, after] = [(); 3].map(|()| self.code.create_block());
        self.code.ins().brif(condition, taken, &[], not_taken, &[]);
        self.enter(taken);
        self.body(then);
        self.code.ins().jump(after, &[]);
        self.enter(not_taken);
        otherwise(self);
        self.code.ins().jump(after, &[]);
        self.enter(after);
    }

    fn roles(&mut self, roles: &[Role]) {
        let Some((role, others)) = roles.split_first() else { return };
        let is_member = |this: &mut Self| {
            let thread = this.load(types::I64, fixed::THREAD);
            this.code.ins().icmp_imm_s(IntCC::SignedLessThan, thread, i64::from(role.threads.end))
        };
        self.branch(is_member, &role.body, |this| this.roles(others));
    }

    fn elect(&mut self, body: &[Stmt]) {
        self.converge();
        let is_first = |this: &mut Self| {
            let (thread, wave) = (this.load(types::I64, fixed::THREAD), this.load(types::I64, fixed::WAVE));
            let first = this.code.ins().imul_imm_s(wave, i64::from(this.kernel.wave));
            this.code.ins().icmp(IntCC::Equal, thread, first)
        };
        self.branch(is_first, body, |_| ());
    }
}
