"""Our answers to the questions that Fry et al. leave open, and to later objections."""
