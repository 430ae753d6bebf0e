//! The statement `robust`.

use super::{Expr, Program, ProgramBuilder, ProgramError, Question, Robustness, Scalar, What};

impl ProgramBuilder {
    /// Declares that the program is a rule for hostile clients. `faulty` is the parameter that
    /// counts the bad ones.
    ///
    /// In a [`branch`](Self::branch) on whether a parameter is given, it holds only if that one is.
    pub fn robust(&self, faulty: Option<Expr<'_, Scalar>>) {
        let guard = self.flow.borrow().position().guard;
        let declared = self.edit(|program| {
            if program.robustness.is_some() {
                return Err(ProgramError::new("`robust` is declared twice"));
            }
            program.robustness = Some(Robustness {
                faulty: faulty.map(|it| program.counting_parameter(it.id)).transpose()?,
                needs: guard.map(|guard| program.needed_parameter(guard)).transpose()?,
            });
            Ok(())
        });
        if let Err(mistake) = declared {
            self.refuse(mistake);
        }
    }
}

impl Program {
    /// The name of the parameter that a term is.
    fn counting_parameter(&self, term: usize) -> Result<String, ProgramError> {
        match self.terms.get(term).map(|term| &term.what) {
            Some(&What::Question(Question::Parameter(at))) => Ok(self.parameters[at].name.clone()),
            _ => Err(ProgramError::new("`robust` takes the parameter that counts the bad rows")),
        }
    }

    /// The name of `p`, for the guard of an outermost `if given(p)`.
    fn needed_parameter(&self, guard: usize) -> Result<String, ProgramError> {
        let guard = &self.terms[guard];
        let condition = &self.terms[guard.operands[0]];
        match (&guard.what, &condition.what) {
            (What::Guard { is_branch: true }, &What::Question(Question::IsParameterGiven(at)))
                if guard.guard.is_none() =>
            {
                Ok(self.parameters[at].name.clone())
            }
            _ => Err(ProgramError::new(
                "`robust` stands outside all braces, or in `if given(PARAMETER) { ... }`",
            )),
        }
    }
}
