<IBResponse type="error"><StatusCode>20</StatusCode></IBResponse>
