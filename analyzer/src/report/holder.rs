//! What a holder's Python expression, such as `tests.test_train.HISTORY[3].<graph>`, says about the
//! code to mend.

use regex::Regex;

use super::Frame;
use crate::rules::holder::cached_function;

const GRAPH: &str = ".<graph>";
/// The methods by which Python's containers take something in.
const ADDERS: &str = "append|appendleft|add|extend|insert|setdefault|update|put|put_nowait|set";

#[derive(Clone, Debug)]
pub struct Keeper {
    pub expression: String,
    /// Where the expression starts: `tests.test_train.HISTORY`, `self.model` or `<thread loader>`.
    pub variable: String,
    /// The variable is a list, a dict or the like, and the memory is among its items.
    pub is_container: bool,
}

impl Keeper {
    /// From a `kept by` line. An expression does not show where its module's name ends, so
    /// `modules` has the likely names.
    pub fn parse(line: &str, modules: &[&str]) -> Option<Self> {
        let named = line.strip_prefix("kept by ")?.split("; and ").next()?;
        let (expression, contents) = named.rsplit_once(", a ").unwrap_or((named, ""));
        let expression = expression.trim_end_matches("...");
        let steps = steps(expression);
        let names = steps.iter().take_while(|step| !step.starts_with(['[']) && !step.contains('<'));
        let names: Vec<_> = names.map(|step| step.trim_start_matches('.')).collect();
        let is_scope = |name: &&str| ["self", "__main__"].contains(name) || modules.contains(name);
        let length = names.iter().position(is_scope).map_or(names.len(), |at| at + 2);
        let length = length.min(names.len()).max(1);
        let is_container = match steps.get(length) {
            Some(step) => step.starts_with('['),
            None => ["list ", "dict ", "set ", "deque "].iter().any(|it| contents.starts_with(it)),
        };
        let variable = steps.get(..length)?.concat();
        Some(Self { expression: expression.to_owned(), variable, is_container })
    }

    /// The variable as its own module writes it.
    pub fn name(&self) -> &str {
        self.variable.rsplit('.').next().unwrap_or_default()
    }

    /// `x`, if the whole expression is the variable's `.x`.
    pub fn attribute(&self) -> Option<&str> {
        let rest = self.expression.strip_prefix(&self.variable)?.strip_prefix('.')?;
        Some(rest).filter(|rest| !rest.contains(['.', '[', '<']))
    }

    /// The container whose own item it is, as in `Trainer.history`, if that is an attribute.
    pub fn inner_container(&self) -> Option<String> {
        let rest = steps(self.expression.strip_prefix(&self.variable)?);
        let (item, path) = rest.split_last().filter(|(_, path)| !path.is_empty())?;
        let is_plain = path.iter().all(|step| !step.contains(['[', '<']));
        (item.starts_with('[') && is_plain).then(|| format!("{}{}", self.name(), path.concat()))
    }

    pub fn is_graph(&self) -> bool {
        self.expression.contains(GRAPH)
    }

    /// Which of a stack's lines hands the memory to this holder: a line of the cached function, or
    /// the outermost that stores into one of the expression's names, as `HISTORY.append(...)` does.
    pub fn storing_line(&self, lines: &[Frame]) -> Option<usize> {
        if let Some(function) = cached_function(&self.expression) {
            let name = function.rsplit('.').next();
            return lines.iter().position(|line| Some(&*line.function) == name);
        }
        let stores = self.stores()?;
        lines.iter().rposition(|line| line.source.as_ref().is_some_and(|it| stores.is_match(it)))
    }

    /// Matches source code that stores into any of the expression's names.
    pub fn stores(&self) -> Option<Regex> {
        // A root such as `<thread loader>` has no module's name before the user's own.
        let is_module = |name: &&str| !self.variable.starts_with('<') && *name != self.name();
        storing_into(self.names().skip_while(is_module))
    }

    /// The same for the last of them alone.
    pub fn stores_last(&self) -> Option<Regex> {
        storing_into(self.names().last())
    }

    /// Those up to the first container. What its items are made of was stored before they were.
    fn names(&self) -> impl Iterator<Item = &str> {
        let steps = steps(&self.expression).into_iter().take_while(|step| !step.starts_with('['));
        steps.filter_map(|step| step.strip_prefix('.')).filter(|name| !name.starts_with('<'))
    }
}

fn storing_into<'a>(names: impl IntoIterator<Item = &'a str>) -> Option<Regex> {
    let names = names.into_iter().map(regex::escape).reduce(|all, next| format!("{all}|{next}"))?;
    // The space before `=` tells an assignment from a keyword argument.
    Regex::new(&format!(r"^[^#]*(?-u:\b)({names})(\[[^\]]*\])*( [+|]?= |\.({ADDERS})\()")).ok()
}

/// One expression for several that start at one variable: what they share, with `[*]` where only a
/// key or an index differs.
pub fn together(keepers: &[&Keeper]) -> String {
    let all: Vec<_> = keepers.iter().map(|keeper| steps(&keeper.expression)).collect();
    let shared = (0..).map_while(|index| {
        let column: Vec<_> = all.iter().map(|steps| steps.get(index)).collect::<Option<_>>()?;
        match column.iter().all(|step| *step == column[0]) {
            true => column.first().map(|step| **step),
            false => column.iter().all(|step| step.starts_with('[')).then_some("[*]"),
        }
    });
    let shared: String = shared.collect();
    let adds_graph = !shared.contains(GRAPH) && keepers.iter().any(|keeper| keeper.is_graph());
    shared + if adds_graph { ", with its autograd graph" } else { "" }
}

/// `a.b['c.d'].<graph>` has the steps `a`, `.b`, `['c.d']` and `.<graph>`.
fn steps(expression: &str) -> Vec<&str> {
    let (mut closer, mut starts) = (None, vec![0]);
    for (at, character) in expression.char_indices() {
        starts.extend((at > 0 && closer.is_none() && ".[".contains(character)).then_some(at));
        closer = match (closer, character) {
            (None, '[') => Some(']'),
            (None, '<') => Some('>'),
            _ => closer.filter(|closer| *closer != character),
        };
    }
    starts.push(expression.len());
    starts.windows(2).map(|ends| &expression[ends[0]..ends[1]]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeper(expression: &str) -> Keeper {
        Keeper::parse(&format!("kept by {expression}"), &["test_a"]).expect("a holder")
    }

    #[test]
    fn the_variable_is_the_first_name_after_the_module() {
        for (line, variable, is_container) in [
            ("tests.test_a.KEPT[3], a float32[4] tensor", "tests.test_a.KEPT", true),
            ("test_a.KEPT, a list with 3 tensors, the largest uint8[9]", "test_a.KEPT", true),
            ("test_a.MODEL.layers[0].weight", "test_a.MODEL", false),
            ("self.model.fc.weight; and 2 more holders", "self.model", false),
            ("library.state.CACHE['a.b'].x", "library.state.CACHE", true),
            ("<thread a.b>.<locals of work>.x", "<thread a.b>", false),
            ("test_a.table.<cache>...", "test_a.table", false),
        ] {
            let found = keeper(line);
            assert_eq!((&*found.variable, found.is_container), (variable, is_container), "{line}");
        }
        assert!(Keeper::parse("no variable was found to refer to it", &[]).is_none());
    }

    #[test]
    fn several_expressions_are_said_as_one() {
        for (expressions, expected) in [
            (["test_a.KEPT[0]", "test_a.KEPT[4]"], "test_a.KEPT[*]"),
            (["test_a.M.a.weight", "test_a.M.b.weight"], "test_a.M"),
            (["test_a.h[0]", "test_a.h[0].<graph>"], "test_a.h[0], with its autograd graph"),
            (["test_a.h[0].<graph>", "test_a.h[1].<graph>"], "test_a.h[*].<graph>"),
        ] {
            let [one, other] = expressions.map(keeper);
            assert_eq!(together(&[&one, &other]), expected);
        }
    }

    #[test]
    fn the_storing_line_is_the_outermost_that_writes_to_the_holder() {
        let storing = |expression: &str, sources: [&str; 2]| {
            let lines = sources.map(|source| Frame {
                function: "table".into(),
                file: None,
                line: None,
                module: None,
                source: Some(source.into()),
                is_users: true,
            });
            keeper(expression).storing_line(&lines)
        };
        assert_eq!(storing("test_a.KEPT[0]", ["return empty(n)", "KEPT.append(mib(3))"]), Some(1));
        assert_eq!(storing("test_a.M.fc.weight", ["self.fc = Linear()", "M = Net()"]), Some(1));
        assert_eq!(storing("test_a.E.log[2]", ["self.log[k] = empty()", "E.run(log=1)"]), Some(0));
        assert_eq!(storing("test_a.table.<cache>", ["return empty(n)", "table(3)"]), Some(0));
        assert_eq!(
            storing("<thread t>.<locals of f>.x", ["return empty(n)", "x = mib(3)"]),
            Some(1)
        );
        assert_eq!(storing("test_a.KEPT[0].at", ["self.at = take()", "it = Buffer()"]), None);
        assert_eq!(storing("test_a.KEPT[0]", ["return empty(n)", "UNKEPT.append(mib(3))"]), None);
    }
}
