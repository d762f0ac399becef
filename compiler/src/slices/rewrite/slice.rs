//! One slice of a run: its start and size along each class, and the kernels that work on it.

use crate::contraction::Contraction;
use crate::expression::{Access, Subscript, Tensor, Value};
use crate::range::Range;
use crate::setting::Setting;
use crate::slices::cost::Choice;
use crate::slices::group::Group;
use crate::slices::trim::{GRANULE, Trim};
use einsmith_runtime::manifest::{Storage, Window};
use einsmith_runtime::{HostExpr, HostOp};
use num_integer::gcd;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Rows of a multiple of this many bytes fall into few of a CPU cache's sets, so a line is left between them.
const ALIASING_ROW: i64 = 1024;
const CACHE_LINE: i64 = 64;

/// The part of a class that a slice takes.
#[derive(Clone)]
struct Span {
    start: HostExpr,
    size: HostExpr,
    /// The largest size of any slice.
    room: HostExpr,
}

pub struct Slice<'a> {
    group: &'a Group<'a>,
    /// The program's, with the further extents of a [`Repeat`](einsmith_runtime::manifest::Repeat).
    pub setting: Setting,
    pub counts: Vec<HostExpr>,
    pub values: Vec<HostExpr>,
    way: HostExpr,
    /// For each class that is not taken whole.
    spans: Vec<Option<Span>>,
    /// The offset of this way's part in each tensor of totals.
    totals: BTreeMap<Storage, HostExpr>,
}

impl<'a> Slice<'a> {
    pub fn new(group: &'a Group<'a>, trim: Option<&Trim>, choice: &Choice) -> Slice<'a> {
        let whole = group.flow.setting;
        let setting = Setting { units: if choice.workers > 1 { 1 } else { whole.units }, ..whole.clone() };
        let (spans, totals) = (vec![None; group.classes.len()], BTreeMap::new());
        let mut slice = Slice { group, setting, counts: Vec::new(), values: Vec::new(), way: 0.into(), spans, totals };
        let ways = Range::between(0, if choice.workers > 1 { i32::MAX.into() } else { 0 });
        slice.way = slice.setting.add_extent("way".to_owned(), ways, 0);

        let cuts = Vec::from_iter((0..).zip(&choice.steps).filter_map(|(class, step)| Some((class, (*step)?))));
        let mut numbers = Vec::new();
        for &(class, step) in &cuts {
            let index = &group.classes[class].index;
            slice.counts.push(index.extent.clone().div_ceil(step));
            let (last, middle) =
                (whole.facts.range(&index.extent).max.max(1) - 1, whole.typical(&index.extent).max(1) - 1);
            numbers.push(slice.setting.add_extent(
                format!("{}_slice", index.name),
                Range::between(0, last / step),
                middle / step / 2,
            ));
        }
        for (&(class, step), number) in cuts.iter().zip(numbers) {
            let extent = &group.classes[class].index.extent;
            let multiple = gcd(whole.facts.range(extent).multiple, step as u64);
            let sizes = Range { min: multiple as i64, max: step, multiple };
            let start = number * step;
            let size = (extent.clone() - start.clone()).apply(HostOp::Min, step);
            let starts = slice.setting.facts.range(&start);
            slice.cut(class, [(start, starts), (size, sizes)], step.into());
        }
        if let Some(trim) = trim {
            let extent = |class: usize| group.classes[class].index.extent.clone();
            let span =
                |class: usize| slice.spans[class].clone().map_or([0.into(), extent(class)], |it| [it.start, it.size]);
            let ([start, size], all) = (trim.span(span), whole.facts.range(&extent(trim.class)));
            let last = if start == 0.into() { 0 } else { (all.max - 1) / GRANULE * GRANULE };
            let starts = Range::between(0, last / GRANULE).times(Range::between(GRANULE, GRANULE));
            let multiple = gcd(all.multiple, GRANULE as u64);
            let sizes = Range { min: multiple as i64, max: all.max, multiple };
            slice.cut(trim.class, [(start, starts), (size, sizes)], extent(trim.class));
        }
        slice
    }

    /// Gives `class` a start and a size, each with the values that it can take.
    fn cut(&mut self, class: usize, span: [(HostExpr, Range); 2], room: HostExpr) {
        let mut names =
            ["start", "size"].map(|part| format!("{}_{part}", self.group.classes[class].index.name)).into_iter();
        let [start, size] = span.map(|(value, range)| {
            let typical = self.setting.typical(&value).clamp(range.min, range.max);
            self.values.push(value);
            self.setting.add_extent(names.next().unwrap_or_default(), range, typical)
        });
        self.spans[class] = Some(Span { start, size, room });
    }

    pub fn rooms(&self) -> Vec<(HostExpr, HostExpr)> {
        self.spans.iter().flatten().map(|span| (span.size.clone(), span.room.clone())).collect()
    }

    pub fn add_totals(&mut self, totals: Storage, pitch: HostExpr) {
        self.totals.insert(totals, self.way.clone() * pitch);
    }

    /// One slice of a local temporary, and its bytes.
    fn local(&self, storage: Storage) -> (Tensor, HostExpr) {
        let (writer, to) = self.group.writer(storage).expect("a member writes each local temporary");
        let (mut tensor, element_bytes) = ((*to.tensor).clone(), i64::from(to.tensor.element.bytes()));
        let mut stride = HostExpr::Const(1);
        for (axis, index) in to.plain_indices().into_iter().flatten().enumerate().collect::<Vec<_>>().into_iter().rev()
        {
            let span = self.spans[self.group.class_of[writer][index]].as_ref();
            let room = span.map_or(tensor.shape[axis].clone(), |span| span.room.clone());
            let room = if axis > 0 && axis + 1 == tensor.shape.len() { self.setting.row_room(&room) } else { room };
            let is_aliasing =
                self.setting.facts.value(&stride).is_some_and(|it| it * element_bytes % ALIASING_ROW == 0);
            let is_padded = is_aliasing && self.setting.target.level().is_some() && room != 1.into();
            tensor.strides[axis] = stride + if is_padded { CACHE_LINE / element_bytes } else { 0 };
            stride = tensor.strides[axis].clone() * room;
            span.inspect(|span| tensor.shape[axis] = span.size.clone());
        }
        (tensor, stride * element_bytes)
    }

    pub fn local_bytes(&self, storage: Storage) -> HostExpr {
        self.local(storage).1
    }

    /// `whole`, which has the indices of `member`, for this slice. The parts of tensors that it takes join `windows`.
    pub fn kernel(&mut self, member: usize, whole: &Contraction, windows: &mut Vec<Window>) -> Contraction {
        let spans = Vec::from_iter(self.group.class_of[member].iter().map(|&class| self.spans[class].clone()));
        let moved = |index: usize| match &spans[index] {
            Some(span) => Subscript::Add(Subscript::Index(index).into(), Subscript::Fixed(span.start.clone()).into()),
            None => Subscript::Index(index),
        };
        let mut parts = std::collections::HashMap::new();
        for access in whole.values().flat_map(Value::reads).chain(whole.writes()) {
            // A plain index counts from the start of the slice, and so does the axis that it walks.
            let own = |it: &Subscript| if let Subscript::Index(_) = it { it.clone() } else { it.substitute(&moved) };
            let (tensor, subscripts) =
                (self.tensor(access, &spans, windows), access.subscripts.iter().map(own).collect());
            parts.insert(access, Access { tensor, subscripts });
        }
        let mut kernel = whole.map_accesses(&|access| parts[access].clone());
        let number = |node: &Value| matches!(node, Value::Integer(..)).then(|| node.substitute(&moved));
        kernel.body.iter_mut().for_each(|item| *item = item.map_values(&|value| value.rewrite(&mut &number)));
        for (index, span) in kernel.indices.iter_mut().zip(spans) {
            span.inspect(|span| index.extent = span.size.clone());
        }
        kernel
    }

    fn tensor(&mut self, access: &Access, spans: &[Option<Span>], windows: &mut Vec<Window>) -> Arc<Tensor> {
        let on = access.tensor.storage;
        if self.group.locals.contains(&on) {
            return self.local(on).0.into();
        }
        let (mut tensor, mut offset) = ((*access.tensor).clone(), self.totals.get(&on).cloned().unwrap_or(0.into()));
        for (axis, subscript) in access.subscripts.iter().enumerate() {
            if let Subscript::Index(index) = subscript
                && let Some(span) = &spans[*index]
            {
                offset = offset + span.start.clone() * tensor.strides[axis].clone() * i64::from(tensor.element.bytes());
                tensor.shape[axis] = span.size.clone();
            }
        }
        if offset != 0.into() {
            let alignment =
                gcd(self.setting.facts.range(&offset).multiple, self.setting.facts.alignment(&tensor).into());
            let window = match on {
                Storage::Window(outer) => {
                    Window { on: windows[outer].on, offset: windows[outer].offset.clone() + offset }
                }
                _ => Window { on, offset },
            };
            let number = windows.iter().position(|known| *known == window).unwrap_or(windows.len());
            windows.extend((number == windows.len()).then_some(window));
            Arc::make_mut(&mut self.setting.facts).assume_window(number, alignment as u32);
            tensor.storage = Storage::Window(number);
        }
        tensor.into()
    }
}
