"""An offline Wikipedia with the ReAct paper's three tools, which HotpotQA and FEVER share."""
