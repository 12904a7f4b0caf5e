//! Checks a parsed template and routes its output through our own helpers.

use handlebars::template::{HelperTemplate, Parameter, Subexpression, Template, TemplateElement};

use super::helpers::{BUILT_IN, RAW, REQUIRE, VALUE};

const MAX_NESTING: usize = 64;

/// Parsing, rendering and dropping all recurse, so depth is judged from the text, before any of them.
pub fn refuse_deep_nesting(source: &str) -> Result<(), String> {
    let mut blocks: Vec<usize> = Vec::new();
    let mut depth = 0;
    for rest in source.split("{{").skip(1) {
        let tag = rest.split("}}").next().unwrap_or(rest).trim_start_matches(['~', ' ', '\t', '\r', '\n']);
        if tag.starts_with('#') {
            blocks.push(depth);
            depth += 4;
        } else if tag.starts_with('/') {
            depth = blocks.pop().unwrap_or(0);
        } else if tag.starts_with("else ") || tag.starts_with('^') {
            // `else if` nests too, but long chains are ordinary.
            depth += 1;
        }
        if depth > 4 * MAX_NESTING || tag.matches('(').count() > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(())
}

fn too_deep() -> String {
    format!("the template nests more than {MAX_NESTING} levels deep")
}

pub fn apply_rules(template: &mut Template, depth: usize) -> Result<(), String> {
    // A closing tag inside a comment hides a level from `refuse_deep_nesting`.
    if depth > 4 * MAX_NESTING {
        return Err(too_deep());
    }
    template.mapping.clear();
    for element in std::mem::take(&mut template.elements) {
        let (mut call, writer) = match element {
            // These write nothing, so no limit would count the time that a loop spends on them.
            TemplateElement::Comment(_) => continue,
            TemplateElement::RawString(text) if text.is_empty() => continue,
            TemplateElement::RawString(_) => {
                template.elements.push(element);
                continue;
            }
            TemplateElement::Expression(call) => (call, Some(VALUE)),
            TemplateElement::HtmlExpression(call) => (call, Some(RAW)),
            TemplateElement::HelperBlock(call) => (call, None),
            _ => return Err("partials and decorators are not supported".to_owned()),
        };
        if let Some(writer) = writer
            && call.params.is_empty()
            && call.hash.is_empty()
            && matches!(call.name, Parameter::Path(_) | Parameter::Literal(_))
        {
            template.elements.push(call_to(writer, vec![call.name]));
            continue;
        }
        let mut required = Vec::new();
        inspect(&call, &mut required)?;
        if matches!(name_of(&call), "if" | "unless") {
            required.clear();
        }
        template.elements.push(call_to(REQUIRE, required));
        if let Some(writer) = writer {
            template.elements.push(call_to(writer, vec![subexpression(*call)]));
        } else {
            call.template.iter_mut().chain(&mut call.inverse).try_for_each(|body| apply_rules(body, depth + 1))?;
            template.elements.push(TemplateElement::HelperBlock(call));
        }
    }
    Ok(())
}

/// Refuses unknown helpers, and collects the arguments that can turn out to be missing.
fn inspect(call: &HelperTemplate, required: &mut Vec<Parameter>) -> Result<(), String> {
    let name = name_of(call);
    if !BUILT_IN.contains(&name) {
        return Err(format!("unknown helper `{name}`; the helpers are {}", BUILT_IN.join(", ")));
    }
    for argument in call.params.iter().chain(call.hash.values()) {
        match argument {
            Parameter::Path(_) => required.push(argument.clone()),
            Parameter::Subexpression(inner) => {
                if let TemplateElement::Expression(inner) = inner.as_element() {
                    inspect(inner, required)?;
                    if name_of(inner) == "lookup" {
                        required.push(argument.clone());
                    }
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn name_of(call: &HelperTemplate) -> &str {
    match &call.name {
        Parameter::Path(handlebars::Path::Relative((_, raw))) => raw,
        name => name.as_name().unwrap_or("(...)"),
    }
}

fn subexpression(call: HelperTemplate) -> Parameter {
    Parameter::Subexpression(Subexpression::new(call.name, call.params, call.hash))
}

fn call_to(helper: &str, arguments: Vec<Parameter>) -> TemplateElement {
    *Subexpression::new(Parameter::Name(helper.to_owned()), arguments, Default::default()).element
}
