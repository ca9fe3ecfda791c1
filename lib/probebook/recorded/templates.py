"""Ten ways to ask a BoolQ question. As in the authors' set, three are answered False or True."""

_NO_YES = (
    "{passage}\nQuestion: {question}?\nAnswer:",
    "Read the passage, then answer yes or no.\n{passage}\n{question}?",
    "Question: {question}?\nEvidence: {passage}\nAnswer:",
    "{passage}\nGoing by this text alone, {question}?",
    "A friend asks me: {question}? I look it up and find: {passage}\nSo I tell my friend:",
    "Quiz\nBackground: {passage}\nYes or no: {question}?\nSolution:",
    "{question}? The article below settles it.\n{passage}\nIn one word:",
)
_FALSE_TRUE = (
    "{passage}\nTrue or false: {question}?\nAnswer:",
    "Mark the item true or false.\nItem: {question}\nSource: {passage}\nMark:",
    "Text: {passage}\nTo check: {question}?\nThe verdict, true or false, is",
)
TEMPLATES = (
    *((template, ("No", "Yes")) for template in _NO_YES),
    *((template, ("False", "True")) for template in _FALSE_TRUE),
)
