//! The names that Tensile and TensileLite give to a problem type.

use super::additions::{self, Additions, Scales};
use super::{LETTERS, ProblemType, letter};
use crate::tensile::data_type::DataType;
use crate::tensile::dialect::Dialect;
use crate::tensile::error::Read;
use crate::tensile::node::Node;
use itertools::Itertools;

fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}

/// Such as `Cijk_Ailk_Bjlk_HHS_BH`, or in TensileLite `Cijk_Ailk_Bjlk_HHS_BH_Bias_HAS_SAV_UserArgs`.
pub fn of(problem: &ProblemType, node: &Node, dialect: Dialect) -> Read<String> {
    let on = |key| node.flag_or(key, false);
    let [a, b] = problem.operands.each_ref().map(|operand| {
        let spell =
            |&i: &usize| if operand.mirrored.contains(&i) { letter(i).to_uppercase() } else { letter(i).into() };
        operand.indices.iter().map(spell).join("") + when(operand.conjugate, "C")
    });
    let indices = format!("C{}_A{a}_B{b}", &LETTERS[..problem.result_rank]);
    let mut types = problem.data.letter.to_string();
    if problem.data != problem.dest || problem.data != problem.compute {
        types += &format!("{}{}_", problem.dest.letter, problem.compute.letter);
    }
    let flags = [
        when(problem.use_beta, "B"),
        when(on("HighPrecisionAccumulate")? && !on("SilentHighPrecisionAccumulate")?, "H"),
        when(on("Fp16AltImpl")?, "R"),
        when(on("Fp16AltImpl")? && on("Fp16AltImplRound")?, "Z"),
        when(problem.initial_strides[0], "I"),
        when(problem.initial_strides[1], "Ic"),
    ]
    .concat();
    let pointers = when(!node.flag_or("StridedBatched", true)?, "_GB");
    let xfloat = when(problem.tf32 && problem.data == DataType::SINGLE, "_MX");
    let Some(additions) = &problem.additions else {
        return Ok(format!("{indices}_{types}{flags}{pointers}{xfloat}{}", when(on("StochasticRounding")?, "_SR")));
    };
    let [a, b] = additions.stored.map(|each| each.letter);
    let stored = if additions.stored == [problem.data; 2] { String::new() } else { format!("{a}{b}_") };
    let product = format!("{stored}{types}{xfloat}{}{flags}", when(!xfloat.is_empty(), "_"));
    let parts = [indices, product.trim_end_matches('_').into()];
    Ok(parts.into_iter().chain(added_parts(problem, additions, node, dialect)?).join("_"))
}

fn added_parts(problem: &ProblemType, additions: &Additions, node: &Node, dialect: Dialect) -> Read<Vec<String>> {
    let (mut parts, choices) = (Vec::new(), &problem.choices);
    if let Some(bias) = additions.bias {
        let types = choices.bias_types.iter().map(|each| each.letter).join("");
        parts.push(format!("Bias{}", when(choices.bias_types != additions::usual_bias_types(problem), &types)));
        parts.extend(bias.sums.map(|tensor| format!("BiasSrc{tensor:?}")));
    }
    let role_of_e = if additions.gradient { "Grad" } else { "Aux" };
    let flags = |flags: &[(bool, &str)]| flags.iter().filter(|it| it.0).map(|it| it.1.to_string()).collect_vec();
    parts.extend(flags(&[(choices.directions == [1], "FDN"), (choices.directions == [0, 1], "FDMN")]));
    parts.extend(additions.auxiliary.map(|each| format!("{role_of_e}{}", each.letter)));
    parts.extend(flags(&[(additions.amax.is_some(), "AmaxD"), (additions.grouped, "GG")]));
    if let Some(first) = choices.activations.first() {
        let kind = match node.get("ActivationType").filter(|kind| !kind.is("all")) {
            None => "A".into(),
            Some(kind) if kind.is("hipblaslt_all") => "HA".into(),
            Some(_) => first.name().to_uppercase(),
        };
        let compute = node.get("ActivationComputeDataType").map_or(Ok(problem.compute), |it| dialect.data_type(it))?;
        parts.push(kind + compute.letter);
    }
    parts.extend(flags(&[
        (additions.operand_scales == Some(Scales::Scalar), "SAB"),
        (additions.operand_scales == Some(Scales::Vector), "SABV"),
        (additions.result_scales, "SCD"),
        (additions.alpha_vector, "SAV"),
        (node.flag_or("SupportUserArgs", true)?, "UserArgs"),
    ]));
    Ok(parts)
}

/// What has been chosen among a problem type's [`Choices`](super::Choices), such as `_H_relu`.
pub fn of_choice(problem: &ProblemType) -> String {
    let Some(additions) = &problem.additions else { return String::new() };
    let choices = &problem.choices;
    let parts = [
        additions.bias.map(|bias| bias.data_type.letter),
        (choices.directions.len() > 1).then_some(["M", "N"][additions.along]),
        (!choices.activations.is_empty()).then_some(additions.activation.name()),
    ];
    parts.into_iter().flatten().map(|part| format!("_{part}")).join("")
}
