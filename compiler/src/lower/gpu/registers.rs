//! The registers that hold each tile.
//!
//! A tile that is written once is a list of temporaries. One that is written again has registers of its own, so that
//! loops carry it. The imaginary parts of a complex tile follow all the real parts.

use super::memory::pack;
use crate::kernel::{Builder, Op, Operand, ScalarType, Slot};
use crate::lower::arithmetic::{Val, register_type};
use crate::tile::{MoveWith, TileId, TileKernel, TileStmt};
use itertools::Itertools;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

/// The tiles in one role's registers.
pub struct Registers<'b> {
    b: &'b Builder,
    form: &'b TileKernel,
    /// The tiles that have registers of their own.
    mutable: HashSet<TileId>,
    /// Those whose narrow elements share words, as matrix instructions and matrix loads have them.
    packed: HashSet<TileId>,
    words: RefCell<HashMap<TileId, Vec<Operand>>>,
}

impl<'b> Registers<'b> {
    pub fn new(b: &'b Builder, form: &'b TileKernel) -> Registers<'b> {
        let statements = form.statements();
        let mut mutable: HashSet<_> = statements.iter().flat_map(|stmt| stmt.outputs()).duplicates().collect();
        let mut packed = HashSet::new();
        for stmt in statements {
            match stmt {
                TileStmt::Reduce { to, .. } => _ = mutable.insert(*to),
                TileStmt::Move { to, with: MoveWith::Matrices { .. } | MoveWith::Transposing, .. } => {
                    _ = packed.insert(*to)
                }
                TileStmt::Mma(mma) => {
                    let operands = mma.operands.iter().map(|operand| operand.tile());
                    // The fence and the wait name the registers that are in flight.
                    mutable.extend(operands.clone().filter(|_| mma.atom.is_async()));
                    packed.extend(operands);
                }
                _ => {}
            }
        }
        Registers { b, form, mutable, packed, words: RefCell::default() }
    }

    /// The elements of `tile` in one register.
    pub fn per_word(&self, tile: TileId) -> u32 {
        if self.packed.contains(&tile) { (4 / self.form.tiles[&tile].element.bytes()).max(1) } else { 1 }
    }

    /// The elements of `tile` that a thread holds.
    pub fn len(&self, tile: TileId) -> u32 {
        self.form.tiles[&tile].registers().map_or(0, |layout| layout.registers())
    }

    pub fn words(&self, tile: TileId) -> Vec<Operand> {
        self.words.borrow()[&tile].clone()
    }

    /// The registers of a tile that has its own.
    pub fn slots(&self, tile: TileId) -> Vec<Slot> {
        self.words(tile).into_iter().map(slot).collect()
    }

    /// The element in register `reg`, as it is now: a later change to the tile leaves the value alone.
    pub fn read(&self, tile: TileId, reg: u32) -> Val {
        let copy = |part| self.b.compute(Op::Move, self.b.type_of(part), &[part]);
        if self.mutable.contains(&tile) { self.get(tile, reg).map(copy) } else { self.get(tile, reg) }
    }

    /// The element in register `reg`.
    pub fn get(&self, tile: TileId, reg: u32) -> Val {
        let (element, per_word, words) =
            (self.form.tiles[&tile].element, self.per_word(tile), &self.words.borrow()[&tile]);
        let parts = words[(reg / per_word) as usize..].iter().step_by(words.len() / element.parts() as usize);
        let value = Val::from_parts(element, &parts.copied().collect_vec());
        if per_word == 1 {
            return value;
        }
        value.map(|word| self.b.compute(Op::Extract(reg % per_word), register_type(element), &[word]))
    }

    pub fn all(&self, tile: TileId) -> Vec<Val> {
        (0..self.len(tile)).map(|reg| self.get(tile, reg)).collect()
    }

    /// Changes one element of a tile that has registers of its own.
    pub fn set(&self, tile: TileId, reg: u32, value: Val) {
        assert_eq!(self.per_word(tile), 1, "an accumulator is not packed");
        let words = &self.words.borrow()[&tile];
        for (&to, part) in words[reg as usize..].iter().step_by(words.len() / value.parts().len()).zip(value.parts()) {
            self.b.assign(slot(to), Op::Move, &[part]);
        }
    }

    /// Gives `tile` these elements.
    pub fn define(&self, tile: TileId, values: &[Val]) {
        let plane = |part: usize| values.iter().map(move |value| value.parts()[part]);
        let parts = (0..self.form.tiles[&tile].element.parts() as usize).flat_map(plane).collect_vec();
        let words = parts.chunks(self.per_word(tile) as usize).map(|parts| pack(self.b, ScalarType::I32, parts));
        self.define_words(tile, words.collect());
    }

    /// Gives `tile` these registers' values.
    pub fn define_words(&self, tile: TileId, words: Vec<Operand>) {
        let (b, mut known) = (self.b, self.words.borrow_mut());
        if !self.mutable.contains(&tile) {
            known.insert(tile, words);
            return;
        }
        let own = known.entry(tile).or_insert_with(|| self.own_registers(tile, &words));
        own.iter().zip(&words).for_each(|(&to, &from)| b.assign(slot(to), Op::Move, &[from]));
    }

    /// Gives a tile of an asynchronous product its registers before its first value, if it has none yet.
    pub fn reserve(&self, tile: TileId) {
        if !self.words.borrow().contains_key(&tile) {
            let zero = Operand::Const(register_type(self.form.tiles[&tile].element).into(), 0);
            self.define(tile, &vec![Val::from_parts(self.form.tiles[&tile].element, &[zero]); self.len(tile) as usize]);
        }
    }

    /// Gives such a tile further registers, which it has from now on, and returns them.
    pub fn renew(&self, tile: TileId) -> Vec<Operand> {
        self.words.borrow_mut().remove(&tile);
        self.reserve(tile);
        self.words(tile)
    }

    /// Lets it have those registers again.
    pub fn bind(&self, tile: TileId, words: &[Operand]) {
        self.words.borrow_mut().insert(tile, words.to_vec());
    }

    /// New registers for `tile`, one for each of `words`.
    pub fn own_registers(&self, tile: TileId, words: &[Operand]) -> Vec<Operand> {
        let slots = self.b.reg(&self.form.tiles[&tile].name, self.b.type_of(words[0]), words.len() as u32);
        slots.into_iter().map(Operand::from).collect()
    }
}

/// The register that `word` names.
pub fn slot(word: Operand) -> Slot {
    let Operand::Slot(slot) = word else { unreachable!("a tile that is written again has registers of its own") };
    slot
}
