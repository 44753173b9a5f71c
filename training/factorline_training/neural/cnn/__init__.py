"""The text CNN of the structured deep FM paper, appendix A.2."""
