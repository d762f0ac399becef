//! Runs the kernels of a CPU level that this machine may lack, with each dot product written as plain arithmetic.
//!
//! The arithmetic follows the pseudocode of Intel's manual, but keeps subnormals. All else in a kernel stays as it is.

use einsmith_compiler::kernel::{Address, Buffer, Builder, Int, Kernel, Op, Operand, ScalarType, Stmt, TileOp, Type};
use einsmith_runtime::Element;

const SIDE: u32 = 16;
const ROW: Type = Type { scalar: ScalarType::I32, lanes: SIDE };
const TILE_BYTES: u32 = SIDE * SIDE * 4;

/// `kernel` with no dot product. It starts by filling its scratch memory with bits that are NaN, or else -1.
pub fn without_dots(mut kernel: Kernel) -> Kernel {
    let (body, used) = (std::mem::take(&mut kernel.body), kernel.shared_bytes().next_multiple_of(64));
    let b = Builder::resume(kernel);
    let model = Model { b: &b, all: b.shared("all", used + 8 * TILE_BYTES + 64, 64), tiles: used };
    b.repeat("byte", [b.int(0), b.int(used + 8 * TILE_BYTES), b.int(64)], |byte| {
        model.store(Operand::Const(ROW, u32::MAX.into()), byte.into_buffer(model.all));
    });
    model.rewrite(body);
    b.finish()
}

struct Model<'b> {
    b: &'b Builder,
    /// The whole of the scratch memory.
    all: Buffer,
    /// Where the tile registers start in it.
    tiles: u32,
}

impl<'b> Model<'b> {
    fn rewrite(&self, body: Vec<Stmt>) {
        for mut stmt in body {
            match stmt {
                Stmt::Assign { to, op: Op::Dot(operands), args } => {
                    self.b.assign(to, Op::Move, &[self.dot(operands, args[0], [args[1], args[2]])]);
                }
                Stmt::Tiles(op) => self.tiles(op),
                // LLVM would give each narrow lane a branch of its own, which takes it long.
                Stmt::LoadLanes { to, from, count } => {
                    let (b, ty) = (self.b, self.b.type_of(to.into()));
                    let spare = self.row(8, b.int(0));
                    self.store(Operand::Const(ROW, 0), spare);
                    b.repeat("lane", [b.int(0), b.wrap(count), b.int(1)], |lane| {
                        let [from, to] = [from, spare].map(|start| self.past(start, lane * ty.scalar.bytes()));
                        self.store(self.load(ty.scalar.into(), from), to);
                    });
                    b.assign(to, Op::Move, &[self.load(ty, spare)]);
                }
                _ => {
                    for inner in stmt.bodies_mut() {
                        *inner = self.b.capture_loop(|| self.rewrite(std::mem::take(inner)));
                    }
                    self.b.push(stmt);
                }
            }
        }
    }

    fn dot(&self, operands: [Element; 2], sums: Operand, words: [Operand; 2]) -> Operand {
        let (b, bits) = (self.b, 8 * u64::from(operands[0].bytes()));
        let shift = |op, word, count| b.compute(op, b.type_of(word), &[word, Operand::Const(b.type_of(word), count)]);
        (0..32 / bits).fold(sums, |sums, term| {
            let [x, y] = [0, 1].map(|position| {
                let down = if operands[position].is_unsigned() { Op::ShrUnsigned } else { Op::Shr };
                let value = shift(down, shift(Op::Shl, words[position], 32 - bits * (term + 1)), 32 - bits);
                match operands[position] {
                    Element::BF16 => b.compute(Op::Bitcast, b.type_of(sums), &[shift(Op::Shl, value, 16)]),
                    _ => value,
                }
            });
            b.compute(Op::MulAdd, b.type_of(sums), &[x, y, sums])
        })
    }

    fn tiles(&self, op: TileOp) {
        let b = self.b;
        let each = |work: &dyn Fn(Int<'b>)| b.repeat("row", [b.int(0), b.int(SIDE), b.int(1)], work);
        match op {
            TileOp::Acquire | TileOp::Release => {}
            TileOp::Zero { tile } => each(&|row| self.store(Operand::Const(ROW, 0), self.row(tile, row))),
            TileOp::Load { tile, from, stride, .. } => {
                each(&|row| self.store(self.load(ROW, self.past(from, row * stride)), self.row(tile, row)));
            }
            TileOp::Store { tile, to, stride } => {
                each(&|row| self.store(self.load(ROW, self.row(tile, row)), self.past(to, row * stride)));
            }
            TileOp::Multiply { sums, a: left, b: right, operands } => each(&|row| {
                let ty =
                    Type { scalar: if operands[0] == Element::BF16 { ScalarType::F32 } else { ROW.scalar }, ..ROW };
                each(&|word| {
                    let x = self.load(ROW.scalar.into(), self.past(self.row(left, row), word * 4));
                    let words = [b.compute(Op::Splat, ROW, &[x]), self.load(ROW, self.row(right, word))];
                    self.store(self.dot(operands, self.load(ty, self.row(sums, row)), words), self.row(sums, row));
                });
            }),
        }
    }

    fn row(&self, tile: u32, row: Int<'b>) -> Address {
        (row * ROW.bytes() + (self.tiles + tile * TILE_BYTES)).into_buffer(self.all)
    }

    fn past(&self, start: Address, bytes: Int<'b>) -> Address {
        (self.b.wrap(start.offset) + bytes).into_buffer(start.buffer)
    }

    fn load(&self, ty: Type, from: Address) -> Operand {
        let to = self.b.reg("", ty, 1);
        self.b.push(Stmt::Load { to: to.clone(), from, align: 1, mask: self.b.int(1).expr, apart: false });
        to[0].into()
    }

    fn store(&self, value: Operand, to: Address) {
        self.b.push(Stmt::Store { values: vec![value], to, align: 1, mask: self.b.int(1).expr });
    }
}
