//! Every solution parameter of Tensile 4.44, and what einsmith does with it.

use super::error::Read;
use super::node::Node;
use einsmith_compiler::schedule::Schedule;
use einsmith_runtime::LARGEST_EXTENT;
use itertools::Itertools;

/// The values that a parameter takes.
#[derive(Clone, Copy, Debug)]
enum Legal {
    Between(i64, i64),
    /// A list of one of these lengths, of numbers from 1 to 1024.
    List(&'static [usize]),
    /// A map from an index or a position to a number.
    Map,
    OneOf(&'static [&'static str]),
    /// A schedule in einsmith's syntax.
    Schedule,
}

const SWITCH: Legal = Legal::Between(0, 1);
const WIDTH: Legal = Legal::Between(-1, 32);
const MULTIPLE: Legal = Legal::Between(1, 1024);

/// These become schedule items, or choose the sizes and tiles that a candidate is for. `Schedule` is einsmith's
/// own, and stands in place of the other schedule items.
const MAPPED: [(&str, Legal); 39] = [
    ("AssertAIGreaterThanEqual", Legal::Between(-1, LARGEST_EXTENT)),
    ("AssertAILessThanEqual", Legal::Between(-1, LARGEST_EXTENT)),
    ("AssertAlphaValue", Legal::Between(-1, 1)),
    ("AssertBetaValue", Legal::Between(-1, 1)),
    ("AssertCEqualsD", SWITCH),
    ("AssertFree0ElementMultiple", MULTIPLE),
    ("AssertFree1ElementMultiple", MULTIPLE),
    ("AssertSizeEqual", Legal::Map),
    ("AssertSizeGreaterThan", Legal::Map),
    ("AssertSizeLessThan", Legal::Map),
    ("AssertSizeMultiple", Legal::Map),
    ("AssertStrideAEqual", Legal::Map),
    ("AssertStrideBEqual", Legal::Map),
    ("AssertStrideCEqual", Legal::Map),
    ("AssertStrideDEqual", Legal::Map),
    ("AssertSummationElementMultiple", MULTIPLE),
    ("DepthU", Legal::Between(-16, 1024)),
    ("GlobalLoadVectorWidthA", WIDTH),
    ("GlobalLoadVectorWidthB", WIDTH),
    ("GlobalReadVectorWidth", WIDTH),
    ("GlobalSplitU", Legal::Between(-1, 4096)),
    ("GlobalSplitUAlgorithm", Legal::OneOf(&["SingleBuffer", "MultipleBuffer", "MultipleBufferSingleKernel"])),
    ("GlobalSplitUSummationAssignmentRoundRobin", SWITCH),
    ("GlobalSplitUWorkGroupMappingRoundRobin", SWITCH),
    ("MacroTile", Legal::List(&[0, 2])),
    ("MacroTileShapeMax", MULTIPLE),
    ("MacroTileShapeMin", MULTIPLE),
    ("MatrixInstruction", Legal::List(&[0, 4, 9])),
    ("MinKForGSU", MULTIPLE),
    ("PersistentKernel", Legal::Between(-1, 512)),
    ("PrefetchGlobalRead", Legal::Between(0, 2)),
    ("Schedule", Legal::Schedule),
    ("StaggerU", Legal::Between(0, 1024)),
    ("StreamK", Legal::Between(0, 3)),
    ("ThreadTile", Legal::List(&[2])),
    ("VectorWidth", WIDTH),
    ("WavefrontSize", Legal::Between(32, 64)),
    ("WorkGroup", Legal::List(&[3])),
    ("WorkGroupMapping", Legal::Between(-1024, 1024)),
];

/// Switched on, these change results.
const REFUSED: &str =
    "CustomKernelName DebugStreamK DisableAtomicFail DisableKernelPieces Fp16AltImpl Fp16AltImplRound";

/// Knobs of AMD's code generator, and choices that the compiler makes for itself. None changes a correct result.
const IGNORED: &str = "1LDSBuffer AggressivePerfMode AssertMinApproxSize AtomicAddC BufferLoad BufferStore
    CheckDimOverflow CheckTensorDimAsserts ClusterLocalRead DelayRemainingArguments DepthULdsDivisor DirectToLds
    DirectToLdsA DirectToLdsB DirectToVgprA DirectToVgprB DisableVgprOverlapping EdgeType ExpandPointerSwap
    ExtraLatencyForLR ExtraMiLatencyLeft ForceStoreSC1 FractionalLoad GlobalRead2A GlobalRead2B
    GlobalReadCoalesceGroupA GlobalReadCoalesceGroupB GlobalReadCoalesceVectorA GlobalReadCoalesceVectorB
    GlobalReadPerMfma GlobalSplitUAtomicAdd GroupLoadStore ISA InnerUnroll InterleaveAlpha KernelLanguage LdcEqualsLdd
    LdsBlockSizePerPad LdsBlockSizePerPadA LdsBlockSizePerPadB LdsPadA LdsPadB LocalDotLayout LocalRead2A LocalRead2B
    LocalReadVectorWidth LocalWrite2A LocalWrite2B LocalWritePerMfma LoopDoWhile LoopTail MACInstruction MIArchVgpr
    MagicDivAlg MaxOccupancy MaxVgprNumber MemoryModifierFormat MinVgprNumber NoReject NonTemporalA NonTemporalB
    NonTemporalC NonTemporalD NumElementsPerBatchStore NumLoadsCoalescedA NumLoadsCoalescedB OptNoLoadLoop
    OptPreLoopVmcnt PackBatchDims PackFreeDims PackGranularity PackSummationDims PerformanceSyncLocation
    PerformanceWaitCount PerformanceWaitLocation PersistentKernelAlongBatch PrefetchAcrossPersistent
    PrefetchAcrossPersistentMode PrefetchLocalRead PreloadKernelArguments ReplacementKernel ScheduleGlobalRead
    ScheduleIterAlg ScheduleLocalWrite SourceSwap StaggerUMapping StaggerUStride StoreCInUnroll StoreCInUnrollExact
    StoreCInUnrollInterval StoreCInUnrollPostLoop StorePriorityOpt StoreRemapVectorWidth StoreSyncOpt StoreVectorWidth
    StreamKAtomic StreamKXCCMapping SuppressNoLoadLoop ThreadSeparateGlobalReadA ThreadSeparateGlobalReadB
    TransposeLDS UnrollIncIsDepthU UnrollMajorLDSA UnrollMajorLDSB UnrollMemFence Use64bShadowLimit
    UseInstOffsetForGRO UseSgprForGRO VectorAtomicWidth VectorStore VectorWidthB VgprForLocalReadPacking
    WaveSeparateGlobalReadA WaveSeparateGlobalReadB WorkGroupMappingType";

/// The knobs that TensileLite adds, which are as harmless.
pub const LITE_PARAMETERS: &str = "ActivationAlt ActivationFuncCall ActivationFused ConvertAfterDS
    DirectToVgprSparseMetadata ForceDisableShadowInit GlobalReadVectorWidthA GlobalReadVectorWidthB
    GlobalSplitUCoalesced InternalSupportParams LDSTrInst LdsBlockSizePerPadMetadata LdsPadMetadata
    LocalReadVectorWidthA LocalReadVectorWidthB MaxLDS MbskPrefetchMethod MbskPrefetchOpt NonTemporal NonTemporalE
    NonTemporalMetadata NonTemporalWS PreloadKernArgs SFCWGM SpaceFillingAlgo StreamKFixupTreeReduction
    UnrollLoopSwapGlobalReadOrder UseCustomMainLoopSchedule VectorWidthA WaveSeparateGlobalReadMetadata WaveSplitK
    WorkGroupMappingXCC WorkGroupMappingXCCGroup WorkGroupReduction";

/// The name of every parameter.
pub fn names() -> impl Iterator<Item = &'static str> {
    let others = [REFUSED, IGNORED, LITE_PARAMETERS].into_iter().flat_map(str::split_whitespace);
    MAPPED.iter().map(|(name, _)| *name).chain(others)
}

/// The value of a mapped parameter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    Number(i64),
    List(Vec<i64>),
    Map(Vec<(usize, i64)>),
    Word(&'static str),
    Schedule(Box<Schedule>),
}

/// What one value of a parameter does.
pub enum Effect {
    Mapped(Setting),
    Ignored,
    Refused,
}

/// What giving `value` to the parameter `name` does.
pub fn effect(name: &str, value: &Node) -> Read<Effect> {
    let Some((_, legal)) = MAPPED.iter().find(|(mapped, _)| *mapped == name) else {
        let is_refused = value.is_on() && REFUSED.split_whitespace().contains(name);
        return Ok(if is_refused { Effect::Refused } else { Effect::Ignored });
    };
    Ok(Effect::Mapped(match *legal {
        Legal::Between(least, most) => Setting::Number(value.integer_in(least..=most)?),
        Legal::OneOf(words) => Setting::Word(value.one_of("a value of this parameter", words)?),
        // Old files switch the matrix instruction off with `[-1]`.
        Legal::List([0, ..]) if value.integers_in(-1..=-1).is_ok() => Setting::List(Vec::new()),
        Legal::List(lengths) if value.list().is_ok_and(|items| lengths.contains(&items.len())) => {
            Setting::List(value.integers_in(1..=1024)?)
        }
        Legal::List(lengths) => {
            return Err(value.expected(format!("a list of {} numbers for {name}", lengths.iter().join(" or "))));
        }
        Legal::Map => Setting::Map(read_map(value)?),
        Legal::Schedule => Setting::Schedule(Box::new(
            value.text()?.parse().map_err(|error| value.invalid(format!("this is not a schedule: {error}")))?,
        )),
    }))
}

/// Reads `{0: 1, 2: 0}`, or the text `0:1,2:0` of old files. A value of -1 asks for nothing.
fn read_map(value: &Node) -> Read<Vec<(usize, i64)>> {
    let entries: Vec<(usize, i64)> = match value.text() {
        Ok(text) if !value.is_null() => {
            let pair = |pair: &str| {
                pair.split_once(':').and_then(|(at, to)| at.trim().parse().ok().zip(to.trim().parse().ok()))
            };
            let pairs: Option<_> = text.split_terminator(',').map(pair).collect();
            pairs.ok_or_else(|| value.expected("a map such as {0: 1}"))?
        }
        _ => {
            let entry =
                |(at, to): &(Node, Node)| Ok((at.integer_in(0..=64)? as usize, to.integer_in(-1..=LARGEST_EXTENT)?));
            value.map()?.iter().map(entry).collect::<Read<_>>()?
        }
    };
    Ok(entries.into_iter().filter(|(_, to)| *to >= 0).sorted().collect())
}

/// The mapped parameters of one candidate. Of two with one name, the later counts.
#[derive(Clone, Debug, Default)]
pub struct Parameters<'a>(pub Vec<&'a (&'static str, Setting)>);

impl<'a> Parameters<'a> {
    pub fn get(&self, name: &str) -> Option<&'a Setting> {
        self.0.iter().rev().find(|(set, _)| *set == name).map(|(_, setting)| setting)
    }

    pub fn number(&self, name: &str, default: i64) -> i64 {
        if let Some(Setting::Number(number)) = self.get(name) { *number } else { default }
    }

    pub fn list(&self, name: &str, default: &'a [i64]) -> &'a [i64] {
        if let Some(Setting::List(list)) = self.get(name) { list } else { default }
    }

    pub fn map(&self, name: &str) -> &'a [(usize, i64)] {
        if let Some(Setting::Map(map)) = self.get(name) { map } else { &[] }
    }
}
